"""Defines `nbp tokens`."""

from typing import Any

import click

from notebook_platform.cli.shared import (
    json_option,
    list_by_default,
    platform_or_server,
    print_json,
    print_table,
)
from notebook_platform.registry.models.access import Role
from notebook_platform.service.tokens import Token, TokenRequest


@click.group(invoke_without_command=True)
@json_option
def tokens_command(as_json: bool) -> None:
    """List, create and revoke API tokens. With no command, list them."""
    list_by_default(list_tokens, as_json=as_json)


@tokens_command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the named tokens. Their texts are not stored."""
    tokens = platform_or_server().tokens.list()
    if as_json:
        print_json(tokens)
    elif tokens:
        columns = ("NAME", "ROLE", "WORKFLOWS", "ENVIRONMENTS", "EXPIRES (UTC)", "CREATED BY")
        print_table(columns, map(_row, tokens))
    else:
        click.echo("There is no named token. Make one: nbp tokens create NAME --role operator")


def _row(token: Token) -> tuple[str, ...]:
    limits = (", ".join(names) or "all" for names in (token.workflows, token.environments))
    expires = f"{token.expires:%Y-%m-%d %H:%M}{', expired' * token.has_expired}"
    return token.name, token.role, *limits, expires, token.created_by


@tokens_command.command("create")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice([role.value for role in Role]))
@click.option(
    "--expires",
    "expires_in",
    default="90d",
    show_default=True,
    metavar="DURATION",
    help="Its life.",
)
@click.option("--env", "environments", multiple=True, metavar="NAME", help="Hold only there.")
@click.option("--workflow", "workflows", multiple=True, metavar="NAME", help="Hold only for it.")
@json_option
def create_token(as_json: bool, **options: Any) -> None:
    """Make a token, and print it. It cannot be shown again."""
    if options["expires_in"].strip().isdigit():
        raise click.BadParameter(
            f"It has no unit. Write it like {options['expires_in']}d.", param_hint="--expires"
        )
    token = platform_or_server().tokens.create(TokenRequest.of_options(**options))
    if as_json:
        print_json(token)
        return
    expires = f"{token.expires:%Y-%m-%d %H:%M} UTC"
    click.echo(f'"{token.name}" expires on {expires}. Keep it now: it is not stored.', err=True)
    click.echo(token.token)


@tokens_command.command("revoke")
@click.argument("name")
@json_option
def revoke_token(name: str, as_json: bool) -> None:
    """Revoke a token at once, and end its sessions and sockets."""
    token = platform_or_server().tokens.revoke(name)
    print_json(token) if as_json else click.echo(f'Revoked "{token.name}".')
