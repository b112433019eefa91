"""`pytest` runs our own tests; `pytest --backend NAME` runs the parity suite alone."""

pytest_plugins = ["specparity.pytest_plugin", "pytester"]


def pytest_ignore_collect(config):
    # Imported late, so that pytest loads the plugin first and can rewrite its assertions.
    from specparity.pytest_plugin import suite_requested

    return suite_requested(config) or None
