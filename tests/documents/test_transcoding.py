import pytest

from fastbpe._util.transcoding import HEAD_BYTES, as_utf8, decode_text, utf8_chunks, wide_codec

TEXT = "hello wörld 中😀\r\n"


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_encoding_gives_the_same_text(codec, bom):
    data = (bom + TEXT).encode(codec)
    assert (decode_text(data, "a"), as_utf8(data, "a")) == (TEXT, TEXT.encode())
    wide = wide_codec(data[:HEAD_BYTES])
    assert (wide is None) == (codec == "utf-8")
    if wide:
        assert b"".join(utf8_chunks((bytes([byte]) for byte in data), wide)) == TEXT.encode()


def test_damage_is_named_with_its_byte():
    with pytest.raises(ValueError, match=r"a\.txt is not valid UTF-8 at byte 6"):
        decode_text(b"\xef\xbb\xbfcaf\xe9", "a.txt")
    with pytest.raises(ValueError, match=r"a\.txt is not valid UTF-16 at byte 4"):
        as_utf8("a".encode("utf-16") + b"b", "a.txt")
    assert b"".join(utf8_chunks([b"a\0\0\xdcb\0"], "utf-16-le")) == b"a\xffb"
