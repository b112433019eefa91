def tiny_config(architecture):
    from specparity.cases.tiny import names, shapes

    full_size = shapes.original(architecture, {})
    return shapes.shrunk_config(*full_size, names.parse_name(architecture), shapes.HEADS[0])
