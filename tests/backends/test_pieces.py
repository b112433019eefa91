from specparity.backends.pieces import split_text


def decode_bytes(token_ids):
    return bytes(token_ids).decode(errors="replace")


def test_a_character_goes_to_its_last_token():
    assert split_text(decode_bytes, [], list("b中c".encode())) == ("b", "", "", "中", "c")


def test_a_character_may_begin_in_the_prompt():
    assert split_text(decode_bytes, [0xE4], [0xB8, 0xAD, 0x63]) == ("", "中", "c")


def test_broken_bytes_are_kept():
    assert "".join(split_text(decode_bytes, [], [0xFF] * 9 + [0x63])) == "\ufffd" * 9 + "c"


def test_a_leading_space_is_kept_where_the_tokenizer_strips_it():
    assert split_text(lambda ids: decode_bytes(ids).lstrip(), list(b"a"), list(b" b")) == (" ", "b")


def test_a_long_run_of_bytes_is_never_decoded_from_the_middle_of_a_character():
    def decode_as_sentencepiece(token_ids):
        text = decode_bytes(token_ids)
        return "\ufffd" * len(token_ids) if "\ufffd" in text else text

    text = "中文😀é" * 10
    pieces = split_text(decode_as_sentencepiece, [], list(text.encode()))
    assert [piece for piece in pieces if piece] == list(text)


def test_a_token_costs_little_more_than_one_short_decoding():
    sizes = []
    split_text(lambda ids: sizes.append(len(ids)) or decode_bytes(ids), [], list(b"word " * 200))
    assert len(sizes) < 1100
    assert max(sizes) < 20
