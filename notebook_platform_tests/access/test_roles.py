"""The rule of roles, the model of `access:`, and what is read from a provider's claims."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.access.roles import ANY, Action, Actor, Subject, grants_of
from notebook_platform.base.errors import Forbidden, NbpError
from notebook_platform.registry.models.access import Grant, Oidc, Role, RoleRule
from notebook_platform.registry.names import safe_name
from notebook_platform.server.oidc import person_in
from notebook_platform.server.ui.tags import Kind, kind_of
from notebook_platform.service import Platform

WORKFLOWS, ENVIRONMENTS = ("a", "b", "c"), ("dev", "prod")
grants = st.builds(
    Grant,
    role=st.sampled_from(Role),
    workflows=st.lists(st.sampled_from(WORKFLOWS[:2]), unique=True),
    environments=st.lists(st.sampled_from(ENVIRONMENTS), unique=True, max_size=1),
)


def actor(*held):
    return Actor("ada", held, "ui")


@settings(derandomize=True, deadline=None)
@given(st.lists(grants, max_size=3), st.sampled_from(Action))
def test_one_rule_must_cover_the_role_the_workflow_and_the_environment(held, action):
    cells = {
        (workflow, environment)
        for one in held
        if list(Role).index(one.role) >= list(Role).index(action.role)
        for workflow in one.workflows or WORKFLOWS
        for environment in one.environments or ENVIRONMENTS
    }
    ada = actor(*held)
    for workflow in WORKFLOWS:
        for environment in ENVIRONMENTS:
            assert ada.may(action, Subject(workflow, environment)) == (
                (workflow, environment) in cells
            )
        assert ada.may(action, Subject(workflow, ANY)) == any(one == workflow for one, _ in cells)
    assert not ada.may(action) or len(cells) == 6


def test_a_limited_role_covers_nothing_that_is_unknown():
    ada = actor(
        Grant(role="admin", environments="dev"), Grant(role="admin", workflows="Daily sales")
    )
    assert not ada.may(Action.CREATE_TOKEN)
    assert not ada.may(Action.VIEW, Subject("other", None))
    assert ada.may(Action.EDIT_WORKFLOW, Subject(safe_name("Daily sales")))
    with pytest.raises(Forbidden, match=r'start runs of "other" in "prod".*operator.*admin in dev'):
        ada.require(Action.START, Subject("other", "dev"), Subject("other", "prod"))


def test_people_match_by_name_in_any_case_and_by_group_exactly():
    rules = [
        RoleRule(role="editor", users="Kay@example.com"),
        RoleRule(role="viewer", groups="data"),
    ]
    assert [one.role for one in grants_of(rules, "kay@EXAMPLE.com", {"data"})] == [
        "editor",
        "viewer",
    ]
    assert grants_of(rules, "\N{KELVIN SIGN}ay@example.com", {"Data", "kay@example.com"}) == ()


def test_claims_name_a_person_only_if_they_can_be_trusted():
    oidc = Oidc(issuer="https://login.example.com", client_id="nbp")
    assert person_in({"email": "a@b.c", "groups": "one"}, oidc) == ("a@b.c", {"one"})
    for claims, cause in [
        ({"email": "a@b.c", "email_verified": False}, "not verified"),
        ({"email": "a@b.c", "email_verified": "false"}, "not verified"),
        ({"sub": "1", "upn": "a"}, "one of: sub, upn"),
        ({"email": "token:ci"}, "names a token"),
    ]:
        with pytest.raises(NbpError, match=cause):
            person_in(claims, oidc)


def test_tags_are_told_apart():
    expected = {
        Kind.FREE: ["team", "dagster/partition", "dagster/is_resume_retry", "nbp/afresh", "users"],
        Kind.FACT: [
            "user",
            "nbp/workflow",
            "nbp/cli",
            "nbp/commit.main",
            "dagster/run_key",
            "dagster/image",
        ],
        Kind.HIDDEN: [".dagster/nbp_callers_account"],
        Kind.LAUNCHER: ["dagster-k8s/config", "ecs/task_overrides"],
    }
    assert {
        kind: [key for key in keys if kind_of(key) is kind] for kind, keys in expected.items()
    } == expected


@pytest.mark.parametrize(
    ("access", "code", "words"),
    [
        ("roles: [{role: viewer}]", "bad-value", "names no one"),
        ("roles: [{role: reader, users: a}]", "bad-value", "viewer"),
        ("roles: [{role: viewer, users: a, workflows: []}]", "bad-value", "is empty"),
        ("oidc: {issuer: 'http://login.example.com', client_id: a}", "bad-value", "https://"),
        ("roles: [{role: viewer, users: a}]", "no-provider", "access.oidc"),
        ("roles: [{role: viewer, users: a, workflows: [sale]}]", "unknown-workflow", '"sales"'),
        ("roles: [{role: viewer, users: a, environments: prod}]", "unknown-environment", "prod"),
    ],
)
def test_validation_names_a_rules_mistake(sandbox, access, code, words):
    sandbox.write("a.py", "")
    sandbox.workflow("sales", "tasks: [{name: a, script: a.py}]")
    sandbox.write("platform.yaml", f"access:\n  {access}")
    found = Platform(sandbox.root).workflows.validate().diagnostics
    assert [one.line for one in found if one.code == code and words in str(one)] == [2], found
