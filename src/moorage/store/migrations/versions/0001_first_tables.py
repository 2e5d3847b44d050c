"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "aggregates",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("uuid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("metadata", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=True),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_aggregates"),
        sa.UniqueConstraint("uuid", name="uq_aggregates_uuid"),
    )
    op.create_table(
        "aliases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("any_of", sa.Text(), nullable=False),
        sa.Column("numa_policy", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_aliases"),
    )
    op.create_table(
        "consumers",
        sa.Column("uuid", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=True),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("claim_ids", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("uuid", name="pk_consumers"),
    )
    op.create_index("ix_consumers_project_id", "consumers", ["project_id"])
    op.create_table(
        "custom_names",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("vocabulary", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_custom_names"),
        sa.UniqueConstraint("vocabulary", "name", name="uq_custom_names_vocabulary_name"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
    )
    op.create_index("ix_events_project_id", "events", ["project_id"])
    op.create_index("ix_events_subject", "events", ["subject"])
    op.create_table(
        "flavors",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("vcpus", sa.Integer(), nullable=False),
        sa.Column("memory_mib", sa.BigInteger(), nullable=False),
        sa.Column("disk_gib", sa.BigInteger(), nullable=False),
        sa.Column("ephemeral_gib", sa.BigInteger(), nullable=False),
        sa.Column("swap_mib", sa.BigInteger(), nullable=False),
        sa.Column("rxtx_factor", sa.Double(), nullable=False),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("project_ids", sa.Text(), nullable=False),
        sa.Column("extra_specs", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("seq", name="pk_flavors"),
        sa.UniqueConstraint("id", name="uq_flavors_id"),
        sa.UniqueConstraint("name", name="uq_flavors_name"),
    )
    op.create_table(
        "heartbeats",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("heard", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_heartbeats"),
    )
    op.create_table(
        "host_declarations",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("mode", sa.Text(), nullable=True),
        sa.Column("properties", sa.Text(), nullable=False),
        sa.Column("profile", sa.Text(), nullable=True),
        sa.Column("overrides", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_host_declarations"),
    )
    op.create_table(
        "host_devices",
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("host", name="pk_host_devices"),
    )
    op.create_table(
        "hosts",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("credential_hash", sa.Text(), nullable=True),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("properties", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("holdback", sa.Text(), nullable=False),
        sa.Column("online", sa.Boolean(), nullable=False),
        sa.Column("cordoned", sa.Boolean(), nullable=False),
        sa.Column("fenced", sa.Boolean(), nullable=False),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("division", sa.Text(), nullable=False),
        sa.Column("labels", sa.Text(), nullable=False),
        sa.Column("arrived", sa.Text(), nullable=True),
        sa.Column("cordon_reason", sa.Text(), nullable=True),
        sa.Column("doubt", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_hosts"),
        sa.UniqueConstraint("credential_hash", name="uq_hosts_credential_hash"),
    )
    op.create_index("ix_hosts_name", "hosts", ["name"])
    op.create_index("ix_hosts_revision", "hosts", ["revision"])
    op.create_table(
        "images",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("virtual_bytes", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("login_user", sa.Text(), nullable=False),
        sa.Column("firmware", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_images"),
        sa.UniqueConstraint("id", name="uq_images_id"),
        sa.UniqueConstraint("name", name="uq_images_name"),
    )
    op.create_table(
        "invitations",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("uses_left", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_invitations"),
        sa.UniqueConstraint("id", name="uq_invitations_id"),
        sa.UniqueConstraint("secret_hash", name="uq_invitations_secret_hash"),
    )
    op.create_table(
        "limits",
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("project_id", "name", name="pk_limits"),
    )
    op.create_table(
        "networks",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("bridge", sa.Text(), nullable=True),
        sa.Column("vlan", sa.Integer(), nullable=True),
        sa.Column("libvirt_network", sa.Text(), nullable=True),
        sa.Column("addressing", sa.Text(), nullable=True),
        sa.Column("is_default", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_networks"),
        sa.UniqueConstraint("id", name="uq_networks_id"),
        sa.UniqueConstraint("name", name="uq_networks_name"),
    )
    op.create_table(
        "private_properties",
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_private_properties"),
    )
    op.create_table(
        "profiles",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("base", sa.Text(), nullable=True),
        sa.Column("where", sa.Text(), nullable=True),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_profiles"),
    )
    op.create_table(
        "projects",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_projects"),
        sa.UniqueConstraint("id", name="uq_projects_id"),
        sa.UniqueConstraint("name", name="uq_projects_name"),
    )
    op.create_table(
        "receipts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_receipts"),
    )
    op.create_index("ix_receipts_expires_at", "receipts", ["expires_at"])
    op.create_table(
        "reminders",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject_id", sa.Text(), nullable=False),
        sa.Column("deadline", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "subject_id", "deadline", name="pk_reminders"),
    )
    op.create_index("ix_reminders_deadline", "reminders", ["deadline"])
    op.create_table(
        "revision",
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("epoch", name="pk_revision"),
    )
    op.create_table(
        "stacks",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=True),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("resources", sa.Text(), nullable=False),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_stacks"),
        sa.UniqueConstraint("id", name="uq_stacks_id"),
    )
    op.create_index("ix_stacks_name", "stacks", ["name"])
    op.create_table(
        "user_data",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_user_data"),
    )
    op.create_table(
        "aggregate_members",
        sa.Column("aggregate_id", sa.Integer(), nullable=False),
        sa.Column("host_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["aggregate_id"], ["aggregates.id"], name="fk_aggregate_members_aggregate_id"
        ),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_aggregate_members_host_id"),
        sa.PrimaryKeyConstraint("aggregate_id", "host_id", name="pk_aggregate_members"),
    )
    op.create_index("ix_aggregate_members_host_id", "aggregate_members", ["host_id"])
    op.create_table(
        "allocations",
        sa.Column("consumer", sa.Text(), nullable=False),
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("resource_class", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["consumer"], ["consumers.uuid"], name="fk_allocations_consumer"),
        sa.PrimaryKeyConstraint("consumer", "provider", "resource_class", name="pk_allocations"),
    )
    op.create_index("ix_allocations_provider", "allocations", ["provider"])
    op.create_table(
        "host_standings",
        sa.Column("host_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("profiles", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("order", sa.Text(), nullable=False),
        sa.Column("serial", sa.BigInteger(), nullable=False),
        sa.Column("ordered_at", sa.BigInteger(), nullable=False),
        sa.Column("finding", sa.Text(), nullable=True),
        sa.Column("originals", sa.Text(), nullable=False),
        sa.Column("unconfirmed", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_host_standings_host_id"),
        sa.PrimaryKeyConstraint("host_id", name="pk_host_standings"),
    )
    op.create_index("ix_host_standings_stage", "host_standings", ["stage"])
    op.create_table(
        "notices",
        sa.Column("event_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["event_id"], ["events.id"], name="fk_notices_event_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("event_id", name="pk_notices"),
    )
    op.create_index("ix_notices_user_id", "notices", ["user_id"])
    op.create_table(
        "outages",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host_id", sa.Integer(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_outages_host_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_outages"),
        sa.UniqueConstraint("id", name="uq_outages_id"),
    )
    op.create_index("ix_outages_host_id", "outages", ["host_id"])
    op.create_table(
        "pool_enrolments",
        sa.Column("host_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_pool_enrolments_host_id"),
        sa.PrimaryKeyConstraint("host_id", name="pk_pool_enrolments"),
    )
    op.create_table(
        "providers",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("uuid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("parent", sa.Text(), nullable=True),
        sa.Column("generation", sa.BigInteger(), nullable=False),
        sa.Column("stocks", sa.Text(), nullable=False),
        sa.Column("traits", sa.Text(), nullable=False),
        sa.Column("aggregates", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("host_id", sa.Integer(), nullable=True),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_providers_host_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_providers"),
        sa.UniqueConstraint("uuid", name="uq_providers_uuid"),
    )
    op.create_index("ix_providers_host_id", "providers", ["host_id"])
    op.create_index("ix_providers_revision", "providers", ["revision"])
    op.create_table(
        "stack_events",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("stack_id", sa.Text(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("resource", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("physical_id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["stack_id"], ["stacks.id"], name="fk_stack_events_stack_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_stack_events"),
        sa.UniqueConstraint("id", name="uq_stack_events_id"),
    )
    op.create_index("ix_stack_events_stack_id", "stack_events", ["stack_id"])
    op.create_table(
        "users",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=True),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_users_project_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_users"),
        sa.UniqueConstraint("id", name="uq_users_id"),
        sa.UniqueConstraint("name", name="uq_users_name"),
    )
    op.create_table(
        "destinations",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=True),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name="fk_destinations_project_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name="fk_destinations_user_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("seq", name="pk_destinations"),
        sa.UniqueConstraint("id", name="uq_destinations_id"),
    )
    op.create_table(
        "feeds",
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_feeds_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("user_id", name="pk_feeds"),
        sa.UniqueConstraint("secret_hash", name="uq_feeds_secret_hash"),
    )
    op.create_table(
        "leases",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_leases_project_id"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_leases_user_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_leases"),
        sa.UniqueConstraint("id", name="uq_leases_id"),
    )
    op.create_index("ix_leases_name", "leases", ["name"])
    op.create_index("ix_leases_project_id_state_name", "leases", ["project_id", "state", "name"])
    op.create_index("ix_leases_state_end", "leases", ["state", "end"])
    op.create_index("ix_leases_state_start", "leases", ["state", "start"])
    op.create_index("ix_leases_user_id_state_updated_at", "leases", ["user_id", "state", "updated_at"])
    op.create_table(
        "machine_sets",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("replicas", sa.Integer(), nullable=False),
        sa.Column("delete_policy", sa.Text(), nullable=False),
        sa.Column("template", sa.Text(), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=True),
        sa.Column("where", sa.Text(), nullable=False),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("spread", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_machine_sets_project_id"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_machine_sets_user_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_machine_sets"),
        sa.UniqueConstraint("id", name="uq_machine_sets_id"),
        sa.UniqueConstraint("name", name="uq_machine_sets_name"),
    )
    op.create_table(
        "ssh_keys",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("public_key", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("everywhere", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_ssh_keys_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("seq", name="pk_ssh_keys"),
        sa.UniqueConstraint("id", name="uq_ssh_keys_id"),
        sa.UniqueConstraint("user_id", "name", name="uq_ssh_keys_user_id_name"),
    )
    op.create_table(
        "tokens",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_tokens_user_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_tokens"),
        sa.UniqueConstraint("id", name="uq_tokens_id"),
        sa.UniqueConstraint("secret_hash", name="uq_tokens_secret_hash"),
    )
    op.create_index("ix_tokens_user_id", "tokens", ["user_id"])
    op.create_table(
        "claims",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("host_id", sa.Integer(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("amounts", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("exclusive", sa.Boolean(), nullable=False),
        sa.Column("parent_id", sa.Text(), nullable=True),
        sa.Column("anchor_id", sa.Text(), nullable=True),
        sa.Column("project_id", sa.Text(), nullable=True),
        sa.Column("lease_id", sa.Text(), nullable=True),
        sa.Column("reservation_id", sa.Text(), nullable=True),
        sa.Column("promise", sa.Text(), nullable=True),
        sa.Column("booked_gpus", sa.Integer(), nullable=False),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.Column("waiting", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_claims_host_id"),
        sa.ForeignKeyConstraint(["lease_id"], ["leases.id"], name="fk_claims_lease_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_claims"),
        sa.UniqueConstraint("id", name="uq_claims_id"),
    )
    op.create_index("ix_claims_host_id_state", "claims", ["host_id", "state"])
    op.create_index("ix_claims_lease_id", "claims", ["lease_id"])
    op.create_index("ix_claims_project_id_end", "claims", ["project_id", "end"])
    op.create_index("ix_claims_state_end_purpose", "claims", ["state", "end", "purpose"])
    op.create_index("ix_claims_state_purpose_start", "claims", ["state", "purpose", "start"])
    op.create_index(
        "ix_claims_troubled",
        "claims",
        ["state"],
        sqlite_where=sa.text("trouble IS NOT NULL"),
        postgresql_where=sa.text("trouble IS NOT NULL"),
    )
    op.create_table(
        "deliveries",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("event_id", sa.Integer(), nullable=False),
        sa.Column("destination_id", sa.Text(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["destination_id"], ["destinations.id"], name="fk_deliveries_destination_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["event_id"], ["events.id"], name="fk_deliveries_event_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("seq", name="pk_deliveries"),
        sa.UniqueConstraint("id", name="uq_deliveries_id"),
    )
    op.create_index("ix_deliveries_destination_id", "deliveries", ["destination_id"])
    op.create_index("ix_deliveries_due_at", "deliveries", ["due_at"])
    op.create_table(
        "lease_listings",
        sa.Column("lease_id", sa.Text(), nullable=False),
        sa.Column("warning_s", sa.BigInteger(), nullable=False),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["lease_id"], ["leases.id"], name="fk_lease_listings_lease_id"),
        sa.PrimaryKeyConstraint("lease_id", name="pk_lease_listings"),
    )
    op.create_table(
        "machines",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("set_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("vm_id", sa.Text(), nullable=True),
        sa.Column("waiting", sa.Text(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["set_id"], ["machine_sets.id"], name="fk_machines_set_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_machines"),
        sa.UniqueConstraint("id", name="uq_machines_id"),
    )
    op.create_index("ix_machines_set_id", "machines", ["set_id"])
    op.create_table(
        "reservations",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("lease_id", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["lease_id"], ["leases.id"], name="fk_reservations_lease_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_reservations"),
        sa.UniqueConstraint("id", name="uq_reservations_id"),
    )
    op.create_index("ix_reservations_lease_id", "reservations", ["lease_id"])
    op.create_table(
        "shares",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("lease_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["lease_id"], ["leases.id"], name="fk_shares_lease_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_shares_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("seq", name="pk_shares"),
        sa.UniqueConstraint("lease_id", "user_id", name="uq_shares_lease_id_user_id"),
    )
    op.create_index("ix_shares_user_id", "shares", ["user_id"])
    op.create_table(
        "bindings",
        sa.Column("host_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("claim_id", sa.Text(), nullable=False),
        sa.Column("child_id", sa.Text(), nullable=True),
        sa.Column("card", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["child_id"], ["claims.id"], name="fk_bindings_child_id"),
        sa.ForeignKeyConstraint(["claim_id"], ["claims.id"], name="fk_bindings_claim_id"),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_bindings_host_id"),
        sa.PrimaryKeyConstraint("host_id", "kind", "unit", name="pk_bindings"),
    )
    op.create_index("ix_bindings_child_id", "bindings", ["child_id"])
    op.create_index("ix_bindings_claim_id", "bindings", ["claim_id"])
    op.create_table(
        "reservation_orders",
        sa.Column("reservation_id", sa.Text(), nullable=False),
        sa.Column("terms", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["reservation_id"], ["reservations.id"], name="fk_reservation_orders_reservation_id"
        ),
        sa.PrimaryKeyConstraint("reservation_id", name="pk_reservation_orders"),
    )
    op.create_table(
        "runs",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("claim_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["claim_id"], ["claims.id"], name="fk_runs_claim_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("seq", name="pk_runs"),
    )
    op.create_index("ix_runs_claim_id", "runs", ["claim_id"])
    op.create_table(
        "vms",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("image_id", sa.Text(), nullable=False),
        sa.Column("lease_id", sa.Text(), nullable=True),
        sa.Column("seat_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("host_id", sa.Integer(), nullable=True),
        sa.Column("claim_id", sa.Text(), nullable=True),
        sa.Column("disk_id", sa.Text(), nullable=True),
        sa.Column("shape", sa.Text(), nullable=True),
        sa.Column("layout", sa.Text(), nullable=True),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("boot", sa.Integer(), nullable=False),
        sa.Column("stop_revision", sa.BigInteger(), nullable=False),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.Column("seen", sa.Text(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("next_seat_id", sa.Text(), nullable=True),
        sa.Column("adopted", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["claim_id"], ["claims.id"], name="fk_vms_claim_id"),
        sa.ForeignKeyConstraint(["disk_id"], ["claims.id"], name="fk_vms_disk_id"),
        sa.ForeignKeyConstraint(["host_id"], ["hosts.id"], name="fk_vms_host_id"),
        sa.ForeignKeyConstraint(["image_id"], ["images.id"], name="fk_vms_image_id"),
        sa.ForeignKeyConstraint(["lease_id"], ["leases.id"], name="fk_vms_lease_id"),
        sa.ForeignKeyConstraint(["next_seat_id"], ["claims.id"], name="fk_vms_next_seat_id"),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_vms_project_id"),
        sa.ForeignKeyConstraint(["seat_id"], ["claims.id"], name="fk_vms_seat_id"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_vms_user_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_vms"),
        sa.UniqueConstraint("id", name="uq_vms_id"),
    )
    op.create_index("ix_vms_claim_id", "vms", ["claim_id"])
    op.create_index("ix_vms_host_id", "vms", ["host_id"])
    op.create_index("ix_vms_lease_id", "vms", ["lease_id"])
    op.create_index("ix_vms_name", "vms", ["name"])
    op.create_index("ix_vms_next_seat_id", "vms", ["next_seat_id"])
    op.create_index("ix_vms_project_id", "vms", ["project_id"])
    op.create_index("ix_vms_seat_id", "vms", ["seat_id"])
    op.create_index("ix_vms_user_id", "vms", ["user_id"])
    op.create_table(
        "ports",
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("vm_id", sa.Text(), nullable=False),
        sa.Column("mac", sa.Text(), nullable=False),
        sa.Column("network_id", sa.Text(), nullable=True),
        sa.Column("address", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["network_id"], ["networks.id"], name="fk_ports_network_id"),
        sa.ForeignKeyConstraint(["vm_id"], ["vms.id"], name="fk_ports_vm_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("seq", name="pk_ports"),
        sa.UniqueConstraint("mac", name="uq_ports_mac"),
        sa.UniqueConstraint("network_id", "address", name="uq_ports_network_id_address"),
    )
    op.create_index("ix_ports_vm_id", "ports", ["vm_id"])
    op.create_table(
        "seeds",
        sa.Column("vm_id", sa.Text(), nullable=False),
        sa.Column("user_data", sa.LargeBinary(), nullable=False),
        sa.Column("public_keys", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["vm_id"], ["vms.id"], name="fk_seeds_vm_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("vm_id", name="pk_seeds"),
    )
    op.create_table(
        "servers",
        sa.Column("vm_id", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("flavor", sa.Text(), nullable=True),
        sa.Column("key_name", sa.Text(), nullable=True),
        sa.Column("batch_id", sa.Text(), nullable=True),
        sa.Column("launch_index", sa.Integer(), nullable=False),
        sa.Column("description", sa.Text(), nullable=True),
        sa.Column("metadata", sa.Text(), nullable=False),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("rebuilt_boot", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["vm_id"], ["vms.id"], name="fk_servers_vm_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("vm_id", name="pk_servers"),
    )
