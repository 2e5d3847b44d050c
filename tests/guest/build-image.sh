#!/bin/sh
# Builds a small Debian cloud image from Debian's packages: build-image.sh FILE.qcow2
#
# It boots by BIOS and by UEFI. No loop device is used, so nothing of this machine is changed.
# Needs root, mmdebstrap, syslinux, mtools, e2fsprogs, fdisk and qemu-img.
set -eu
target=$1
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

packages=linux-image-cloud-amd64,systemd-sysv,systemd-boot-efi,udev,dbus,cloud-init,cloud-guest-utils
packages=$packages,e2fsprogs,ifupdown,openssh-server,sudo
unshare --mount --pid --uts --ipc --fork --mount-proc mmdebstrap --variant=apt --include="$packages" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*/LC_MESSAGES/*' \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --essential-hook='echo MODULES=list > "$1/etc/initramfs-tools/conf.d/small"' \
    --essential-hook='mkdir -p "$1/usr/share/initramfs-tools/modules.d"' \
    --essential-hook='printf "virtio_pci\nvirtio_blk\n" > "$1/usr/share/initramfs-tools/modules.d/virtio"' \
    bookworm "$root"

# With one data source, cloud-init never tries a metadata address. The modules left out are slow when emulated.
cat > "$root/etc/cloud/cloud.cfg.d/99-test.cfg" <<END
datasource_list: [NoCloud]
ssh_genkeytypes: [ed25519]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user, keys-to-console, final-message]
END
echo 'LABEL=root / ext4 defaults 0 0' > "$root/etc/fstab"
rm -f "$root"/etc/ssh/ssh_host_* "$root/etc/hostname" "$root"/etc/systemd/system/timers.target.wants/*
: > "$root/etc/resolv.conf"
: > "$root/etc/machine-id"
mkdir -p "$root/etc/systemd/system.conf.d"
printf '[Manager]\nDefaultTimeoutStartSec=20min\nDefaultDeviceTimeoutSec=20min\n' \
    > "$root/etc/systemd/system.conf.d/patient.conf"

arguments='root=LABEL=root rw console=ttyS0 mitigations=off no_timer_check quiet'
boot=$work/boot.fat
truncate -s 63M "$boot"
mformat -i "$boot" -H 2048 -T $((63 * 2048)) -h 64 -s 32 ::
mmd -i "$boot" ::EFI ::EFI/BOOT ::loader ::loader/entries
mcopy -i "$boot" "$root"/boot/vmlinuz-* ::linux
mcopy -i "$boot" "$root"/boot/initrd.img-* ::initrd
mcopy -i "$boot" "$root/usr/lib/systemd/boot/efi/systemd-bootx64.efi" ::EFI/BOOT/BOOTX64.EFI
printf 'linux /linux\ninitrd /initrd\noptions %s\n' "$arguments" | mcopy -i "$boot" - ::loader/entries/debian.conf
printf 'DEFAULT linux initrd=initrd %s\n' "$arguments" | mcopy -i "$boot" - ::syslinux.cfg
syslinux --install "$boot"

disk=$work/disk.raw
truncate -s 1G "$disk"
printf 'start=1MiB, size=63MiB, type=ef, bootable\nstart=64MiB, type=83\n' | sfdisk --quiet "$disk"
dd if=/usr/lib/syslinux/mbr/mbr.bin of="$disk" conv=notrunc status=none
dd if="$boot" of="$disk" bs=1M seek=1 conv=notrunc,sparse status=none
mke2fs -q -t ext4 -L root -d "$root" -E offset=$((64 << 20)) "$disk" 960M
qemu-img convert -O qcow2 "$disk" "$target.part"
mv "$target.part" "$target"
