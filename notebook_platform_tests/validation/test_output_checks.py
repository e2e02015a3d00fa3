import pytest

from notebook_platform.registry.models.output_checks import Check
from notebook_platform.validation.project import validate


def found(sandbox, checks):
    outputs = f"{{name: Orders, checks: [{checks}]}}"
    sandbox.workflow("sales", f"tasks: [{{name: a, sql: SELECT 1, outputs: {outputs}}}]")
    return validate(sandbox.project)


@pytest.mark.parametrize(
    ("checks", "code", "words"),
    [
        ("{severity: warn}", "bad-value", "no rule"),
        ("{not_null: []}", "bad-value", "no rule"),
        ("{not_null: id, unique: id}", "bad-value", "not_null and unique"),
        ("{min_rows: -1}", "bad-value", "0"),
        ("{min_rows: 1, severity: warning}", "bad-value", '"warn"'),
        ("{min_rows: 1, name: has rows}", "bad-value", "underscores"),
        ("{unique: id}, {unique: [id], severity: warn}", "duplicate-check", "unique_id"),
        ("{expect: 'amount >'}", "invalid-check", "syntax error"),
        ("{expect: ' '}", "invalid-check", "not one SQL condition"),
        ("{expect: 'a > 0, b > 0'}", "invalid-check", "not one SQL condition"),
        ("{expect: 'a > 0 b'}", "invalid-check", "not one SQL condition"),
        ("{expect: 'a > 0) OR (true'}", "invalid-check", "not one SQL condition"),
        ("{expect: 'true; SELECT 1'}", "invalid-check", "not one SQL condition"),
        ("{expect: 'day <= $toDate'}", "invalid-check", "cannot use $toDate"),
    ],
)
def test_a_mistake_in_a_check_is_found_without_a_run(sandbox, checks, code, words):
    [error] = found(sandbox, checks)
    assert (error.code, error.severity) == (code, "error")
    assert words in f"{error.message} {error.hint}"


def test_checks_that_differ_little_get_along(sandbox):
    conditions = ("n > 1", "n >= 1", "n > -1", "金额 > 0", "数量 > 0")
    checks = ", ".join(f"{{expect: {condition}}}" for condition in conditions)
    assert found(sandbox, f"{checks}, {{min_rows: 1}}, {{min_rows: 9, severity: warn}}") == []


@pytest.mark.parametrize(
    ("check", "name"),
    [
        ({"not_null": ["id", "amount"]}, "not_null_id_amount"),
        ({"unique": "order id", "severity": "warn"}, "unique_order_id"),
        ({"expect": "amount>=0"}, "expect_amount_ge_0"),
        ({"expect": "amount\n  >= 0"}, "expect_amount_ge_0"),
        ({"min_rows": 10}, "min_rows_10"),
        ({"min_rows": 10, "name": "has_rows"}, "has_rows"),
    ],
)
def test_a_checks_name_comes_from_its_rule(check, name):
    assert Check.model_validate(check).key == name
