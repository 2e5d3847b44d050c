"""Where each service is. There is one region, and every interface has the same URL."""

REGION = "RegionOne"

_SERVICES = (
    ("identity", "keystone", "/identity/v3"),
    ("placement", "placement", "/placement"),
    ("reservation", "blazar", "/reservation/v1"),
    ("compute", "nova", "/compute/v2.1"),
    ("image", "glance", "/image"),
    ("network", "neutron", "/network"),
    ("orchestration", "heat", "/orchestration/v1/{project_id}"),
)


def catalog(base: str, project_id: str) -> list[dict[str, object]]:
    return [
        {
            "id": kind,
            "type": kind,
            "name": name,
            "endpoints": [
                {
                    "id": f"{kind}-{interface}",
                    "interface": interface,
                    "region": REGION,
                    "region_id": REGION,
                    "url": base + path.format(project_id=project_id),
                }
                for interface in ("public", "internal", "admin")
            ],
        }
        for kind, name, path in _SERVICES
    ]
