"""A secret is found in every spelling, however a stream is cut, and other text is left alone."""

import base64
import html
import json
import string
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.execution.redaction import Redactor
from notebook_platform.execution.secret_parts import names_a_place

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
SYMBOLS = "/+= %&\\'\"<>@:;é€😀"
secrets = st.text(string.ascii_letters[::5] + "259" + SYMBOLS, min_size=6, max_size=30).map(
    lambda middle: f"k{middle}Z"
)
ENCODERS = (
    str,
    repr,
    ascii,
    json.dumps,
    quote,
    quote_plus,
    html.escape,
    lambda text: repr(text.encode()),
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: json.dumps(json.dumps(text)),
    lambda text: quote(quote_plus(text)),
)


def streamed(redactor, text, cuts):
    shown, held = "", ""
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        ready, held = redactor.split(held + text[start:end])
        shown += ready
    return shown + redactor.text(held)


def assert_redacted(secret, text, expected):
    redactor = Redactor([secret])
    assert redactor.text(text) == expected
    assert streamed(redactor, text, range(len(text))) == expected
    for cut in range(0, len(text), 3):
        assert streamed(redactor, text, [cut]) == expected


@seeded
@given(secrets, st.sampled_from(ENCODERS))
def test_a_secret_is_redacted_however_it_is_escaped(secret, encode):
    text = f"in {encode(secret)} out"
    assert_redacted(secret, text, f"{text[: text.index('k')]}[REDACTED]{text.rpartition('Z')[2]}")


@seeded
@given(secrets, st.randoms(use_true_random=False))
def test_a_secret_is_redacted_whichever_of_its_characters_are_url_escaped(secret, random):
    def spell(character):
        escaped = "".join(f"%{byte:02x}" for byte in character.encode())
        mixed = "".join(random.choice([one, one.upper()]) for one in escaped)
        return random.choice([character, mixed, quote_plus(character)])

    assert_redacted(secret, f"?a={''.join(map(spell, secret))}&b=1", "?a=[REDACTED]&b=1")


@seeded
@given(secrets, st.text("etl", max_size=5), st.text("x", max_size=3), st.booleans())
def test_a_secret_is_redacted_in_base64_at_any_alignment(secret, user, after, is_for_url):
    encode = base64.urlsafe_b64encode if is_for_url else base64.b64encode
    text = encode(f"{user}:{secret}{after}".encode()).decode()
    shown = Redactor([secret]).text(text)
    before, _, rest = shown.partition("[REDACTED]")
    # One character at each end is shared with what stands beside the secret.
    assert len(before) <= (len(user) + 1) * 4 // 3 + 1
    assert len(rest.rstrip("=")) <= (len(after) * 4 // 3 + 2 if after else 0)
    assert_redacted(secret, text, shown)


@pytest.mark.parametrize(
    ("secret", "part"),
    [
        ("postgresql://etl:p%40ss%2Fw0rd@db.example/sales", "p@ss/w0rd"),
        ("postgresql://etl:p@ssw0rd@db.example/sales", "p@ssw0rd"),
        ("postgresql://etl:pa/ss#w0rd@db.example/sales", "pa/ss#w0rd"),
        ("redis://:hunter2@db.example:6379/0", "hunter2"),
        ("mailtos://etl:long-password@db.example?to=a@b.example", "long-password"),
        ("https://db.example/x?sv=2024&sig=ab%2Bcd%2Fef%3D&se=1", "ab+cd/ef="),
        ("https://db.example/x?user=etl&access_token=open-sesame", "open-sesame"),
        ("https://db.example/services/T01/B01/xoXb1y2Z3a4B5c6D7e8F", "xoXb1y2Z3a4B5c6D7e8F"),
        ("https://ghp_0123456789abcdefgh@db.example/a.git", "ghp_0123456789abcdefgh"),
        ("jdbc:sqlserver://db.example:1433;user=etl;password=open sesame;a=b", "open sesame"),
        ("Server=db.example;Uid=etl;Pwd={open;sesame};", "open;sesame"),
        ("AccountName=sales;AccountKey=a2V5a2V5/+==;Suffix=db.example", "a2V5a2V5/+=="),
        ("host=db.example password='open sesame' user=etl", "open sesame"),
        ("host=db.example password=open-sesame user=etl", "open-sesame"),
        ('{"url": "mysql://etl:open-sesame@db.example/sales"}', "open-sesame"),
    ],
)
def test_the_credential_inside_a_secret_is_redacted_and_the_rest_is_not(secret, part):
    rest = "etl at db.example:6379/sales, Server=db.example;Database=other"
    assert_redacted(secret, f"{part} {quote(part)} {rest}", f"[REDACTED] [REDACTED] {rest}")


@pytest.mark.parametrize("password", ["test", "postgres"])
def test_an_ordinary_word_is_redacted_only_where_it_stands_as_the_password(password):
    secret = f"postgresql://postgres:{password}@db/analytics_production_2024"
    text = "a test of postgres+psycopg2://postgres:{0}@db/analytics_production_2024"
    text += " {{'password': '{0}'}} password={0} "
    assert_redacted(secret, text.format(password), text.format("[REDACTED]"))
    header = base64.b64encode(f"postgres:{password}".encode()).decode()
    assert Redactor([secret]).text(header).rstrip("=") == "[REDACTED]"


@seeded
@given(st.lists(st.sampled_from(["k/y s3cr", "et-", "value-0123", ".", "…", "%2F", "k", "\n"])))
def test_a_stream_of_broken_secrets_reads_as_the_whole_text_does(pieces):
    secret, text = "k/y s3cret-value-0123k", "".join(pieces)
    assert_redacted(secret, text, Redactor([secret]).text(text))


def test_a_line_that_begins_no_secret_is_passed_on_at_once():
    redactor = Redactor(["k/y s3cret", "postgresql://etl:test@db/sales"])
    assert redactor.split("50% of k\n") == ("50% of k\n", "")


def test_a_secret_that_a_table_cuts_short_is_redacted():
    redactor = Redactor(["https://hooks.example/T000/B000.XXXX"])
    shown = "0  https://hooks.example/T000/B000...  |https://hooks.ex…| https://other.example/..."
    assert redactor.text(shown) == "0  [REDACTED]...  |[REDACTED]…| https://other.example/..."


def test_the_start_of_a_secret_is_redacted_however_it_is_cut_off():
    token = "ghp_" + "0123456789" * 4
    assert Redactor([token]).text(f"'{token[:30]}' and ghp_0123") == "'[REDACTED]' and ghp_0123"


def test_the_key_inside_a_json_secret_is_redacted_and_its_project_is_not():
    account = {"project_id": "shop-eu-prod", "private_key": "-----BEGIN\nMIIEvQIBAD\n"}
    shown = Redactor([json.dumps(account)]).text(repr(account))
    assert shown == "{'project_id': 'shop-eu-prod', 'private_key': '[REDACTED]'}"


def test_a_value_keeps_a_short_secret_that_is_there_by_chance():
    redactor = Redactor(["sales", "5432", "s3cr3t"], spares_chance=True)
    values = ["sales_2026", "order-154321", "db:5432", "xs3cr3t"]
    assert redactor.data(values) == ["sales_2026", "order-154321", "db:[REDACTED]", "x[REDACTED]"]


def test_each_line_of_a_key_is_redacted_by_itself():
    redactor = Redactor(["-----BEGIN KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0BAQEF\n"])
    assert redactor.text("2: kqhkiG9w0BAQEF\r\n") == "2: [REDACTED]\r\n"


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.lists(st.text("ab", min_size=1, max_size=4), max_size=3),
    st.lists(st.text("abc", max_size=5)),
)
def test_redaction_does_not_depend_on_how_text_is_split(secrets, writes):
    redactor, shown, held = Redactor(secrets), "", ""
    for text in writes:
        ready, held = redactor.split(held + text)
        shown += ready
    shown += redactor.text(held)
    assert shown == redactor.text("".join(writes))
    assert not any(secret in shown for secret in secrets)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("db/username", "analytics", True),
        ("db/pghost", "db.example:5432", True),
        ("region_name", "eu-west-1", True),
        ("endpoint_url", "https://s3.example", True),
        ("lake/path", "/srv/lake", True),
        ("db/password", "analytics", False),
        ("db/report", "open-sesame", False),
        ("passwords/database", "open-sesame", False),
        ("db/user", "etl:open-sesame", False),
        ("db/database_url", "postgresql://etl:test@db/sales", False),
        ("hook/path", "/services/xoXb1y2Z3a4B5c6D7e8F", False),
    ],
)
def test_a_place_is_told_from_a_credential(name, value, expected):
    assert names_a_place(name, value) is expected
