"""`openstack reservation host capability list|show|update`: the names in Blazar's guide, which its client lacks.

The `openstack` program loads this module in the clients' own environment, so it imports nothing of Moorage's.
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from cliff import command, lister, show
from osc_lib.exceptions import CommandError


class ListCapabilities(lister.Lister):
    """List the capabilities of the hosts in the free pool."""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser: ArgumentParser = super().get_parser(prog_name)
        parser.add_argument("--detail", action="store_true", help="Add each one's privacy and values.")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[list[object]]]:
        columns = ["property", "private", "capability_values"] if parsed_args.detail else ["property"]
        return columns, [[each[column] for column in columns] for each in _capabilities(self.app)]


class ShowCapability(show.ShowOne):
    """Show a capability's values, and whether it is private."""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser: ArgumentParser = super().get_parser(prog_name)
        parser.add_argument("name", metavar="<capability>")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[object]]:
        for each in _capabilities(self.app):
            if each["property"] == parsed_args.name:
                return list(each), list(each.values())
        raise CommandError(f"No host has a capability '{parsed_args.name}'.")


class UpdateCapability(command.Command):
    """Make a capability private or public."""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser: ArgumentParser = super().get_parser(prog_name)
        parser.add_argument("name", metavar="<capability>")
        privacy = parser.add_mutually_exclusive_group(required=True)
        privacy.add_argument("--private", action="store_true", help="Only administrators see it.")
        privacy.add_argument("--public", action="store_true", help="Everyone sees it.")
        return parser

    def take_action(self, parsed_args: Namespace) -> None:
        _hosts(self.app).set_property(parsed_args.name, private=parsed_args.private)
        self.app.stdout.write(f"Updated host extra capability: {parsed_args.name}\n")


def _hosts(app: Any) -> Any:
    return app.client_manager.reservation.host


def _capabilities(app: Any) -> list[dict[str, object]]:
    return [
        {
            "capability_values": each["property_values"],
            "private": each["private"],
            "property": each["property"],
        }
        for each in _hosts(app).list_properties(detail=True, all=True, sort_by="property")
    ]
