"""An edit is right in the file's encoding, or it is refused."""

import pytest

from tests.support.files import change, edit, refusal, tree

POLISH = "# Zażółć gęślą jaźń, żeby sprawdzić każdą literę\nx=1\n"
UNCERTAIN = [
    ("gbk", "# 温度上限\nx=1\n", "x=2 # 80°C"),
    ("gbk", "// 模式\nx=1\n", "x=2 // 默认值"),  # which is valid UTF-8 by chance
    ("cp932", "# 設定ファイル\nx=1\n", "x=2 # 温度"),
    ("cp949", "# 설정 파일\nx=1\n", "x=2 # 온도"),
    ("cp1251", "# Привет мир\nx=1\n", "x=2 # да"),
    ("cp1250", POLISH, "x=2 # č"),
]


@pytest.mark.parametrize(("codec", "text", "new"), UNCERTAIN)
def test_new_characters_in_a_guessed_code_page_wait_for_an_encoding(workspace, given, root, codec, text, new):
    given({"f": text.encode(codec)})
    reply = edit(workspace, change("f", "x=1", new))
    assert reply.code == "uncertain_encoding" and "`encoding`" in reply.text
    assert refusal(workspace.append, "f", new) == refusal(workspace.write, "f", new) == "uncertain_encoding"
    assert tree(root) == {"f": text.encode(codec)}

    assert text in workspace.call("read_file", {"path": "f", "encoding": codec}).text
    edit(workspace, change("f", "x=1", new), encoding=codec)
    edit(workspace, change("f", "x=2", "x=3", encoding=codec))
    workspace.append("f", new, encoding=codec)
    assert tree(root) == {"f": (text.replace("x=1", new).replace("x=2", "x=3") + new).encode(codec)}
    workspace.call("write_file", {"path": "f", "content": new, "encoding": codec})
    assert tree(root) == {"f": new.encode(codec)}


@pytest.mark.parametrize(
    ("codec", "text", "old", "new"),
    [
        ("cp932", "rem 表示ソフト\r\ncd data\\out\r\n", "\\", "/"),
        ("cp932", "rem 表示ソフト\r\nx=1\r\n", "表示ソフト", "ソフト表示"),
        ("cp950", "# 這個功能的設定許可\na\\b\n", "\\", "/"),
        ("cp1252", "price=£5\n", "5", "5½ à 6 €"),
        ("cp1252", "# café", "café", "crème brûlée"),
        ("cp1252", "C:\\café\\menü\n", "\\", "/"),
        ("cp1252", "„Fuß“ für Größe\nx\n", "x", "Maß à la"),
        ("cp1252", "«oui» non è così\nx\n", "x", "señor"),
        ("utf-8", "José\nx\n", "x", "默认值"),
        ("utf-8", "Привет, αβγ\nx\n", "x", "默认值"),
    ],
)
def test_an_edit_that_nothing_puts_in_doubt_needs_no_encoding(workspace, given, root, codec, text, old, new):
    given({"f": text.encode(codec)})
    workspace.edit([change("f", old, new, all=True)])
    assert tree(root) == {"f": text.replace(old, new).encode(codec)}


def test_the_second_byte_of_a_character_is_not_replaced_though_the_text_is_too_short_to_tell(
    workspace, given, root
):
    given({"f": (data := "// ソ\na\\b\n".encode("cp932"))})
    assert edit(workspace, change("f", "\\", "/", all=True)).code == "uncertain_encoding"
    assert tree(root) == {"f": data}


@pytest.mark.parametrize("strays", [b"\xff\xfe", b"\xe9 \xe8", b"\x92 \xa0 \xe9"])
@pytest.mark.parametrize("text", ["é", "a → b"])
def test_no_code_page_is_written_into_utf8_that_has_stray_bytes(workspace, given, root, text, strays):
    given({"f": (start := text.encode() + b"\n" + strays) + b"\nx\n"})
    assert edit(workspace, change("f", "x", "café")).code == "uncertain_encoding"
    workspace.edit([change("f", "x", "y")])
    workspace.edit([change("f", "y", "café")], encoding="utf-8")
    assert tree(root) == {"f": start + "\ncafé\n".encode()}


def test_a_stray_byte_is_not_overwritten_with_what_stood_for_it(workspace, given, root):
    given({"f": "Zürich → ".encode() + b"\xe9\nx\n"})
    shown = workspace.call("read_file", {"path": "f"}).text.partition("\n")[2]
    assert refusal(workspace.write, "f", shown + "more") == "uncertain_encoding"
    workspace.edit([change("f", "x", "café")])
    assert tree(root) == {"f": "Zürich → ".encode() + b"\xe9\n" + "café\n".encode()}


def test_a_character_with_two_spellings_keeps_its_own(workspace, given, root):
    line = "# 設定ファイルの作者は".encode("cp932") + b"\xfb\xfc" + "橋です\n".encode("cp932")
    assert line.decode("cp932").encode("cp932") != line
    given({"f": line + b"x=1\n"})
    workspace.edit([change("f", "x=1", "x=2")])
    assert tree(root) == {"f": line + b"x=2\n"}


def test_an_encoding_opens_utf16_without_a_mark_and_makes_a_new_file(workspace, given, root):
    given({"f": "é=1\n".encode("utf-16-le")})
    workspace.edit([change("f", "1", "2")], encoding="utf-16")
    workspace.write("new", "é", encoding="utf-8-sig")
    assert tree(root) == {"f": "é=2\n".encode("utf-16-le"), "new": "é".encode("utf-8-sig")}


@pytest.mark.parametrize("name", ["klingon", "zlib", "a\0", 5])
def test_what_is_no_encoding_is_refused(workspace, given, name):
    given({"f": "x"})
    assert edit(workspace, change("f", "x", "y"), encoding=name).code == "invalid_arguments"
    assert refusal(workspace.write, "f", "y", encoding=name) == "invalid_arguments"
