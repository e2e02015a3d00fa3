"""Gives Spark SQL's statements and names as text."""

from itertools import dropwhile

from notebook_platform.base.sql_lexer import SPARK, Token


def split_statements(text: str) -> list[str]:
    """Returns the statements, without the comments before them. A `BEGIN ... END` script is one."""
    statements = (dropwhile(lambda token: token.is_blank, one) for one in SPARK.statements(text))
    return ["".join(token.text for token in tokens).strip() for tokens in statements]


def code_tokens(text: str) -> list[Token]:
    """Returns the tokens that are neither spaces nor comments."""
    return [token for token in SPARK.tokens(text) if not token.is_blank]


def quote_name(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def unquote_name(token: Token) -> str:
    return token.text[1:-1].replace("``", "`") if token.kind == "quoted" else token.text
