"""`kafkalite acls`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import click

from kafkalite.api.acls import MATCH, WILDCARD, Acl, AclFilter
from kafkalite.cli.commands.arguments import (
    CommandGroup,
    Target,
    complete_topic,
    examples,
    json_option,
    target_options,
)
from kafkalite.cli.terminal import counted, report, say, show_json, show_table

_Command = Callable[..., None]


@click.group(
    cls=CommandGroup,
    epilog=examples(
        "kafkalite acls",
        "kafkalite acls allow shop write --topic orders",
        "kafkalite acls check shop read --topic orders",
    ),
)
def acls() -> None:
    """Show and change who may do what.

    A USER is a name, a principal such as User:CN=shop, or * for all. An OPERATION is one of Kafka's, such as
    read, write, create, describe or all.
    """


def _resource_options(command: _Command) -> _Command:
    for option in (
        click.option("--cluster", is_flag=True, help="The cluster itself."),
        click.option("--transactional-id", metavar="NAME", multiple=True, help="Likewise."),
        click.option("--group", metavar="NAME", multiple=True, help="Likewise."),
        click.option(
            "--topic", metavar="NAME", multiple=True, shell_complete=complete_topic, help="May be repeated."
        ),
    ):
        command = option(command)
    return command


def _resources(cluster: bool, *, required: bool = True, **names: Sequence[str]) -> list[tuple[str, str]]:
    from kafkalite.api.request_spec import CLUSTER_NAME

    resources = [(kind.upper(), name) for kind, each in names.items() for name in each]
    resources += [("CLUSTER", CLUSTER_NAME)] if cluster else []
    if required and not resources:
        raise click.UsageError("Name a resource: --topic, --group, --transactional-id or --cluster")
    return resources


def _principal(user: str) -> str:
    return user if user.startswith("User:") else f"User:{user}"


def _show(found: Sequence[Acl], as_json: bool, if_empty: str = "") -> None:
    rows = [asdict(acl) for acl in found]
    if as_json:
        show_json(rows)
    else:
        show_table(
            rows, "principal permission operation resource_type pattern_type name host", if_empty=if_empty
        )


@acls.command("list", epilog=examples("kafkalite acls list --topic orders"))
@click.option("--user", metavar="USER", help="Only this one's.")
@_resource_options
@json_option
@target_options
def list_acls(target: Target, user: str | None, as_json: bool, **named: Any) -> None:
    """List the ACLs, or all that apply to a resource. This is the default."""
    principal = None if user is None else _principal(user)
    resources: Sequence[tuple[str | None, str | None]] = _resources(required=False, **named) or [(None, None)]
    with target.admin() as admin:
        lists = [admin.list_acls(AclFilter(principal, None, kind, name, MATCH)) for kind, name in resources]
    _show(sorted({acl for each in lists for acl in each}), as_json, "There are no such ACLs.")


def _adding(permission: str, help: str, *lines: str) -> None:
    @acls.command(permission, help=help, epilog=examples(*lines))
    @click.argument("user")
    @click.argument("operations", metavar="OPERATION...", nargs=-1, required=True)
    @_resource_options
    @click.option("--prefixed", is_flag=True, help="Each name stands for all that begin with it.")
    @click.option("--host", metavar="ADDRESS", default=WILDCARD, help="Only from this address or network.")
    @json_option
    @target_options
    def add(
        target: Target,
        user: str,
        operations: list[str],
        prefixed: bool,
        host: str,
        as_json: bool,
        **named: Any,
    ) -> None:
        from kafkalite.access.rules.acls import checked

        pattern = "PREFIXED" if prefixed else "LITERAL"
        added = [
            checked(
                Acl(
                    _principal(user),
                    op,
                    kind,
                    name,
                    "LITERAL" if kind == "CLUSTER" else pattern,
                    permission,
                    host,
                )
            )
            for kind, name in _resources(**named)
            for op in operations
        ]
        with target.admin() as admin:
            admin.create_acls(added)
        _show(added, as_json)


_adding(
    "allow",
    "Allow a user each operation on each resource.",
    "kafkalite acls allow billing read --topic orders --group billing",
    "kafkalite acls allow shop write create --topic shop. --prefixed",
)
_adding("deny", "Deny them, whatever else is allowed.", "kafkalite acls deny '*' delete --topic orders")


@acls.command(
    epilog=examples("kafkalite acls delete shop write --topic orders", "kafkalite acls delete shop")
)
@click.argument("user")
@click.argument("operations", metavar="[OPERATION]...", nargs=-1)
@_resource_options
@click.option("--prefixed", is_flag=True, help="The names are those of prefixed ACLs.")
@click.option("--deny", is_flag=True, help="Delete what denies, in place of what allows.")
@json_option
@target_options
def delete(
    target: Target, user: str, operations: list[str], prefixed: bool, deny: bool, as_json: bool, **named: Any
) -> None:
    """Delete the ACLs that allow a user these operations on these resources. With none named, all."""
    resources: Sequence[tuple[str | None, str | None]] = _resources(required=False, **named) or [(None, None)]
    permission = "DENY" if deny else "ALLOW"
    filters = [
        AclFilter(
            _principal(user), op, kind, name, "PREFIXED" if prefixed else kind and "LITERAL", permission
        )
        for kind, name in resources
        for op in (operations or (None,))
    ]
    with target.admin() as admin:
        deleted = admin.delete_acls(filters)
    _show(deleted, as_json)
    report(f"Deleted {counted(len(deleted), 'ACL')}")


@acls.command(epilog=examples("kafkalite acls check billing read --topic orders --group billing"))
@click.argument("user")
@click.argument("operation")
@_resource_options
@click.option("--host", metavar="ADDRESS", help="As if from there. Default: this machine's address.")
@json_option
@target_options
def check(target: Target, user: str, operation: str, host: str | None, as_json: bool, **named: Any) -> None:
    """Ask the cluster whether a user may do an operation. It exits with 1 if any is denied."""
    resources, asked = _resources(**named), {"principal": _principal(user), "host": host}
    with target.admin() as admin:
        rows = [
            {
                "resource_type": kind,
                "name": name,
                "allowed": bool(admin.authorized(operation, kind, [name], **asked)),
            }
            for kind, name in resources
        ]
    if as_json:
        show_json(rows)
    for row in () if as_json else rows:
        say(f"{row['resource_type']} {row['name']}: {'allowed' if row['allowed'] else 'denied'}")
    if not all(row["allowed"] for row in rows):
        click.get_current_context().exit(1)
