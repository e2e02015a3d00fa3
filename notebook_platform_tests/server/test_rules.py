import pytest

from notebook_platform.server import rules
from notebook_platform.server.rules import WEBSOCKET, graphql_refusal, host_refusal, origin_refusal
from notebook_platform.server.settings import Settings

URLS = ["https://Notebooks.example.com/ui", "https://bücher.example:8443", "http://[", "no-scheme"]


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        "LOCALHOST:3000",
        "127.0.0.1:9",
        "127.1.2.3",
        "[::1]:3000",
        "notebooks.example.com",
        "notebooks.example.com:3000",
        "xn--bcher-kva.example",
    ],
)
def test_loopback_and_listed_hosts_are_served(host):
    assert host_refusal(host, URLS) is None


@pytest.mark.parametrize(
    "host",
    [
        "",
        "other.example",
        "localhost.other.example",
        "127.0.0.1.other.example",
        "a.notebooks.example.com",
        "0.0.0.0",
        "10.0.0.1",
        "other.example@localhost",
        "localhost/x",
        "localhost:x",
        "localhost:99999",
        "[::1",
        "[:]",
        "..",
        "no-scheme",
    ],
)
def test_other_hosts_are_refused(host):
    assert "url: in platform.yaml" in host_refusal(host, URLS).message


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "PATCH", WEBSOCKET])
@pytest.mark.parametrize(
    ("origin", "host", "is_served"),
    [
        (None, "localhost:3000", True),
        ("http://localhost:3000", "localhost:3000", True),
        ("http://[::1]:9999", "[::1]:9999", True),
        ("http://localhost", "localhost", True),
        ("https://notebooks.example.com", "notebooks.example.com", True),
        ("https://notebooks.example.com", "127.0.0.1:3000", True),
        ("http://notebooks.example.com:3000", "notebooks.example.com:3000", True),
        ("https://xn--bcher-kva.example:8443", "xn--bcher-kva.example", True),
        ("https://xn--bcher-kva.example", "xn--bcher-kva.example", False),
        ("http://notebooks.example.com", "notebooks.example.com", False),
        ("https://notebooks.example.com:8888", "notebooks.example.com", False),
        ("http://localhost:8888", "localhost:3000", False),
        ("http://localhost", "localhost:3000", False),
        ("http://127.0.0.1:3000", "localhost:3000", False),
        ("https://other.example", "localhost:3000", False),
        ("null", "localhost:3000", False),
        ("", "localhost:3000", False),
        ("http://[", "localhost:3000", False),
    ],
)
def test_only_the_uis_own_pages_may_change_things(method, origin, host, is_served):
    assert (origin_refusal(method, origin, host, URLS) is None) == is_served


def test_any_page_may_link_to_the_ui():
    assert origin_refusal("GET", "https://other.example", "localhost", []) is None


@pytest.mark.parametrize(
    "query",
    [
        "mutation {a}",
        "mutation Named($x: Int) @b {a}",
        "\ufeff,# query\n mutation{a}",
        "query A {a} mutation B {b}",
        "fragment F on Mutation {a} mutation {...F}",
        "subscription {a}",
        "mutation {",
        pytest.param("{a" * 5000, id="deep"),
    ],
)
def test_a_get_may_only_query(query):
    assert graphql_refusal("GET", "application/json", ["{a}", query, "{a}"]).status == 405


def test_a_query_may_mention_mutations():
    assert graphql_refusal("GET", "", ['query mutation {a(b: "mutation {c}")}']) is None


def test_a_post_must_be_json():
    assert graphql_refusal("POST", "application/json; charset=utf-8", []) is None
    for other in ("", "application/graphql", "multipart/form-data", "text/plain; application/json"):
        assert graphql_refusal("POST", other, []).status == 415


def test_the_addresses_follow_platform_yaml(sandbox, monkeypatch):
    monkeypatch.delenv("NBP_URL", raising=False)
    settings = Settings(sandbox.root, max_age=0)
    for text, urls in [
        ("url: [", []),
        ("limits: {}", []),
        ("url: https://a.example", ["https://a.example"]),
        ("url: [", ["https://a.example"]),
        ("url: https://b.example\nlimitz: 1", ["https://b.example"]),
        ("", []),
    ]:
        sandbox.write("platform.yaml", text)
        assert settings.urls == urls
    sandbox.write("platform.yaml", "url: https://a.example")
    monkeypatch.setenv("NBP_URL", "http://127.0.0.1:4000")
    assert settings.urls == ["https://a.example", "http://127.0.0.1:4000"]


def test_a_mistake_in_platform_yaml_neither_widens_a_rule_nor_keeps_a_removed_one(sandbox):
    settings = Settings(sandbox.root, max_age=0)
    rule = "access: {roles: [{role: admin, users: [ada], %s}]}"
    for text, limits in [
        (rule % "environment: dev", []),
        (rule % "environments: dev", [("dev",)]),
        (rule % "environment: dev", [("dev",)]),
        (rule % "environments: []", [("dev",)]),
        (rule % "environments: null", [("dev",)]),
        (rule % "environments: [dev]" + "\naccess: {}", [("dev",)]),
        ("access: [", [("dev",)]),
        (rule % "environments: test" + "\nlimitz: 1", [("test",)]),
        ("access: {}\nlimitz: 1", []),
    ]:
        sandbox.write("platform.yaml", text)
        assert [one.environments for one in settings.access.roles] == limits, text


@pytest.mark.parametrize(
    "place",
    ["//other.example", "/\\other.example", "https://other.example", "/\t/other.example", ""],
)
def test_a_sign_in_returns_to_no_other_site(place):
    assert rules.own_page(place) == "/"


def test_a_path_is_the_same_with_and_without_its_prefix():
    for path, below in {
        "/nbp": "/",
        "/nbp/runs": "/runs",
        "/runs": "/runs",
        "/nbpx": "/nbpx",
    }.items():
        assert rules.without_prefix(path, "/nbp") == below
        assert rules.without_prefix(path, "") == path
