"""Book two GPUs with a VM, wait for it, and give them back.

Start `moorage demo`, source the admin.env that it names, and run: python examples/book.py IMAGE
"""

import sys
import time

from moorage.sdk import Booking, Client, Refused

HOUR = 3600


def main(image: str) -> None:
    with Client.from_environment() as moorage:
        try:
            lease = moorage.book(Booking(name="example", gpus=2, cores=8, length_s=HOUR, image=image))
        except Refused as refusal:
            print(refusal.message, *refusal.reasons, sep="\n")
            for offer in refusal.offers:
                print(f"From {time.ctime(offer.start)}: {offer.command}")
            sys.exit(1)

        try:
            moorage.wait_for_lease(lease.id, timeout_s=300)
            for vm in moorage.vms(lease=lease.id):
                cards = ", ".join(device.address for device in vm.devices)
                print(
                    f"{vm.name} is {vm.state} on {vm.host}, with {len(vm.vcpus)} vCPUs and the GPUs {cards}"
                )
        finally:
            moorage.release(lease.id)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python examples/book.py IMAGE")
    main(sys.argv[1])
