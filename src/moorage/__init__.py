"""Book GPUs, pinned cores or whole KVM hosts, and get a VM whose hardware is aligned as promised."""
