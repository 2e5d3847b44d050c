"""Making VMs from a flavor: in a reservation, or else open-ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from moorage.core.errors import Conflict, Forbidden, Invalid, MoorageError
from moorage.core.ledger.claims import Claim
from moorage.core.requests.flavors import Flavor
from moorage.core.requests.request import Request
from moorage.core.scheduler.planner import Draft
from moorage.services.base.access import Caller, find_project
from moorage.services.base.lookups import find_host
from moorage.services.base.site import Site
from moorage.services.catalog import flavors, networks
from moorage.services.catalog.images import find_image
from moorage.services.identity import ssh_keys
from moorage.services.ledger import lifecycle
from moorage.services.ledger.planning import plan_and_write
from moorage.services.openstack.blazar import lookup
from moorage.services.openstack.neutron import ports
from moorage.services.openstack.nova import flavor_edits, servers
from moorage.services.openstack.nova.servers import Labels
from moorage.services.requests import request_bodies
from moorage.services.vms import open_ended, vm_actions, vm_creation
from moorage.services.vms.setups import Setup
from moorage.store.leases import leases, reservations
from moorage.store.servers import ServerRecord
from moorage.store.servers import servers as server_rows
from moorage.store.transactions import Reader, Writer
from moorage.store.vms import ImageRecord, VmRecord

MOST_COPIES = 256

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Card:
    """One network card of a server: on a reserved port, or on a network that is named by itself or by its subnet."""

    network: str | None = None
    subnet: str | None = None
    port: str | None = None
    address: str | None = None


@dataclass(frozen=True, slots=True)
class ServerOrder:
    """A request for servers. Flavor, image and networks are given by name or id."""

    labels: Labels
    flavor: str
    image: str
    networks: Sequence[Card] | None = None
    """None is the default network."""
    key_name: str | None = None
    user_data: bytes = b""
    reservation_id: str | None = None
    zone: str | None = None
    host: str | None = None
    least: int = 1
    most: int = 1
    security_groups: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Batch:
    id: str
    server_ids: Sequence[str]


@dataclass(frozen=True, slots=True)
class _Template:
    """An order with all that it names looked up."""

    flavor: Flavor
    image: ImageRecord
    setup: Setup
    request: Request
    reservation_id: str | None


_Plan = tuple[_Template, open_ended.Batch | None]
"""Servers in a reservation need no search of the fleet, and have no batch."""


def create_servers(site: Site, caller: Caller, order: ServerOrder) -> Batch:
    caller.require_member("create a server")

    def holds(tx: Writer, plan: _Plan) -> bool:
        template, batch = plan
        return _template(tx, caller, order) == template and (batch is None or batch.holds_in(tx))

    return plan_and_write(
        site, caller.name, partial(_plan, site, caller, order), holds, partial(_write, site, caller, order)
    )


def create(site: Site, tx: Writer, caller: Caller, order: ServerOrder) -> Batch:
    """Create as many servers as fit, up to `most`, or none if fewer than `least` fit."""
    return _write(site, caller, order, tx, _plan(site, caller, order, tx))


def create_alike(site: Site, tx: Writer, caller: Caller, orders: Sequence[ServerOrder]) -> list[str]:
    """Create single servers that differ only in their labels, all or none, and return their ids."""
    for order in orders:
        servers.require_few(order.labels)
    template = _template(tx, caller, orders[0])
    if not template.reservation_id:
        group = Group(site, tx, caller)
        ids = [group.add(tx, order) or "" for order in orders]
        group.commit(tx)
        return ids
    made = _in_reservation(site, tx, caller, template, [order.labels.name for order in orders])
    server_rows.add(
        tx, *(_record(tx, template, order, vm, vm) for order, vm in zip(orders, made, strict=True))
    )
    return [vm.id for vm in made]


class Group:
    """Single servers without a lease that are planned one after another without the lock, and written as one."""

    def __init__(self, site: Site, db: Reader, caller: Caller) -> None:
        self._site, self._caller = site, caller
        self._draft = Draft(db.fleet, site.terms(db))
        self._templates: list[tuple[ServerOrder, _Template]] = []
        """What was looked up, once for all orders that differ only in their labels and user data."""
        self._planned: list[tuple[_Template, ServerOrder, Claim]] = []

    def add(self, db: Reader, order: ServerOrder) -> str | None:
        """Plan a server beside those before it, and return its id, or None if it goes in a reservation."""
        servers.require_few(order.labels)
        bare = replace(order, labels=Labels("", None, {}, ()), user_data=b"")
        template = next((found for known, found in self._templates if known == bare), None)
        if template is None:
            self._templates.append((bare, template := _template(db, self._caller, bare)))
        if template.reservation_id:
            return None
        template = replace(template, setup=replace(template.setup, user_data=order.user_data))
        db = db.assuming(self._draft.fleet)
        batch = open_ended.Batch(self._site, db, self._caller, template.request, template.setup).add(db)
        self._draft = self._draft.followed_by(batch.draft)
        self._planned.append((template, order, batch.seats[0]))
        return batch.seats[0].id

    def holds_in(self, tx: Writer) -> bool:
        try:
            same = all(_template(tx, self._caller, order) == found for order, found in self._templates)
        except MoorageError:  # A flavor, key or network is gone.
            return False
        return same and self._draft.holds_in(tx.fleet, self._site.terms(tx))

    def commit(self, tx: Writer) -> None:
        open_ended.write_claims(tx, self._caller, self._draft)
        for template, alike in groupby(self._planned, key=lambda each: each[0]):
            orders, seats = zip(*((order, seat) for _, order, seat in alike), strict=True)
            names, shape = [order.labels.name for order in orders], template.request.shape
            made = vm_actions.add_pending(
                self._site,
                tx,
                self._caller.user_id,
                names,
                template.image,
                seats,
                shape,
                template.setup,
                unique=False,
            )
            rows = (_record(tx, template, order, vm, vm) for order, vm in zip(orders, made, strict=True))
            server_rows.add(tx, *rows)
        lifecycle.advance_hosts(self._site, tx, self._draft.hosts)


def _plan(site: Site, caller: Caller, order: ServerOrder, db: Reader) -> _Plan:
    template = _template(db, caller, order)
    if template.reservation_id:
        return template, None
    batch = open_ended.Batch(site, db, caller, template.request, template.setup)
    try:
        _as_many_as_fit(order, lambda _: [batch.add(db)], at_once=1)
    except Conflict as error:
        if error.code.startswith("capacity."):
            error.hint = (
                "Without `--hint reservation=ID` a server needs room for ever, on an on_demand or mixed host."
            )
        raise
    return template, batch


def _as_many_as_fit(
    order: ServerOrder, place: Callable[[Sequence[str]], Sequence[T]], at_once: int
) -> list[T]:
    """Place servers in groups, each all or none. After a refusal the groups are halved, down to one server."""
    name = order.labels.name
    names = [name] if order.most == 1 else [f"{name}-{n}" for n in range(1, order.most + 1)]
    made: list[T] = []
    while some := names[len(made) :][:at_once]:
        try:
            made += place(some)
        except Conflict as error:
            if at_once := len(some) // 2:
                continue
            if len(made) >= order.least:
                break
            if made:
                error.message = (
                    f"Only {len(made)} of {order.least} servers fit, so none was made. {error.message}"
                )
            raise
    return made


def _write(site: Site, caller: Caller, order: ServerOrder, tx: Writer, plan: _Plan) -> Batch:
    (template, planned), labels = plan, order.labels
    if planned:
        name = f"{labels.name}-1" if len(planned) == 1 < order.most else labels.name
        made = planned.create(tx, name, template.image, unique=False)
    else:
        made = _as_many_as_fit(order, partial(_in_reservation, site, tx, caller, template), order.most)
    server_rows.add(tx, *(_record(tx, template, order, vm, made[0], index) for index, vm in enumerate(made)))
    return Batch(servers.batch_id_of(made[0]), [vm.id for vm in made])


def _in_reservation(
    site: Site, tx: Writer, caller: Caller, template: _Template, names: Sequence[str]
) -> list[VmRecord]:
    reserved = _reserved(tx, caller, template.reservation_id or "")
    image, request, setup = template.image, template.request, template.setup
    with tx.attempt():
        return vm_creation.in_lease(
            site, tx, caller, names, image, request, reserved.lease, reserved.seats, setup, unique=False
        )


def _record(
    db: Reader, template: _Template, order: ServerOrder, vm: VmRecord, first: VmRecord, index: int = 0
) -> ServerRecord:
    """Return what Nova's API keeps beside a VM. `first` is the first VM of its request."""
    labels = order.labels
    launch = (order.key_name, servers.batch_id_of(first), index)
    return ServerRecord(
        vm.id,
        db.now,
        template.flavor,
        *launch,
        labels.description,
        labels.metadata,
        labels.tags,
        echoed=labels.echoed,
    )


def _template(db: Reader, caller: Caller, order: ServerOrder) -> _Template:
    servers.require_few(order.labels)
    flavor = flavor_edits.find_usable(db, caller, order.flavor)
    image, setup = find_image(db, caller.project_id, order.image), _setup(db, caller, order)
    owner_id = flavor_edits.reservation_of(db, flavor)
    if owner_id and order.reservation_id not in (None, owner_id):
        message = f"Flavor {flavor.name} belongs to one reservation, and the hint names another."
        raise Invalid("server.reservation", message, "Leave the hint out, or use another flavor.")
    # A reservation's own flavor is one whole seat, laid out as it was booked.
    sized = (
        Request(None, disk_gib=flavor.disk_gib or None) if owner_id else flavors.request_of_flavor(db, flavor)
    )
    request = request_bodies.with_image(_steered(db, caller, order, sized), image)
    return _Template(flavor, image, setup, request, owner_id or order.reservation_id)


def _reserved(db: Reader, caller: Caller, reservation_id: str) -> lookup.Reserved:
    if lease := leases.first(db, id=reservation_id, **caller.scope):
        own = ", ".join(each.id for each in reservations.find(db, lease_id=lease.id))
        message = f"{reservation_id} is the id of lease {lease.name}, not of a reservation."
        raise Invalid("reservation.not_found", message, f"Its reservations are: {own or 'none'}.")
    reserved = lookup.find_reservation(db, caller, reservation_id)
    if reserved.lease.project_id != caller.project_id:
        message = f"Reservation {reservation_id} belongs to another project."
        raise Forbidden("reservation.foreign", message, "Create the server as a user of that project.")
    caller.require_owner("lease", reserved.lease.name, reserved.lease.user_id)
    return reserved


def _steered(db: Reader, caller: Caller, order: ServerOrder, request: Request) -> Request:
    zone = request_bodies.require_zone(db, order.zone) if order.zone else None
    on = (find_host(db.fleet, order.host).name,) if order.host else ()
    request = replace(request, on=on, steering=replace(request.steering, zone=zone))
    return request_bodies.for_project(request, find_project(db, caller, None))


def _setup(db: Reader, caller: Caller, order: ServerOrder) -> Setup:
    public_keys = (ssh_keys.find_key(db, caller, order.key_name).public_key,) if order.key_name else ()
    ports.require_default_group(caller.project_id, order.security_groups)
    if order.networks is None:
        return Setup(order.user_data, public_keys)
    cards = [_card(db, caller, position, card) for position, card in enumerate(order.networks)]
    fixed = tuple(each for _, each in cards if each.address or each.reserved_id)
    if fixed and order.most > 1:
        raise networks.one_server_each()
    return Setup(
        order.user_data, public_keys, tuple(network_id for network_id, _ in cards), fixed_ports=fixed
    )


def _card(db: Reader, caller: Caller, position: int, card: Card) -> tuple[str, networks.FixedPort]:
    """Return the id of a card's network, and what the card asks of its port."""
    address, named = networks.canonical(card.address) if card.address else None, card.network or card.subnet
    network = ports.network_with(db, caller.project_id, card.network, card.subnet) if named else None
    if card.port:
        port = ports.find_reserved(db, caller.project_id, card.port)
        caller.require_owner("port", port.name or port.id, port.user_id)
        if address not in (None, port.address) or (network and network.id != port.network_id):
            raise Invalid(
                "request.invalid", f"Port {card.port} has another network or address.", "Give the port alone."
            )
        return port.network_id, networks.FixedPort(position, reserved_id=port.id)
    if network is None:
        raise Invalid(
            "request.invalid", "A network card names neither a network nor a port.", "Give one of them."
        )
    return network.id, networks.FixedPort(position, address)
