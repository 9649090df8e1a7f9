# The package on a machine that never had it, from its install to its purge.

inside <<'END'
dpkg -i /mnt/new.deb
called
test "$(stat -c '%U:%G %a' /var/lib/sealhost)" = 'sealhost:sealhost 750'
test "$(stat -c '%U:%G %a' /etc/sealhost)" = 'root:sealhost 750'
test "$(id -u sealhost)" -lt 1000
getent passwd sealhost | grep ':/var/lib/sealhost:/usr/sbin/nologin$'
test ! -L /etc/systemd/system/multi-user.target.wants/sealhost.service
END

as_service sh -eux "$root/mnt/sign.sh"

inside <<'END'
state >/tmp/before

# A removal without systemd, and an install after it.
dpkg --remove sealhost
dpkg -i /mnt/new.deb
called

# With systemd, an install over it, a removal and a purge.
mkdir -p /run/systemd/system /etc/systemd/system/multi-user.target.wants
ln -s /lib/systemd/system/sealhost.service /etc/systemd/system/multi-user.target.wants
dpkg -i /mnt/new.deb
called '--system daemon-reload' 'try-restart sealhost.service'
dpkg --remove sealhost
called 'stop sealhost.service' '--system daemon-reload'
test ! -e /usr/bin/sealhost
dpkg --purge sealhost
test ! -e /etc/sealhost
test ! -L /etc/systemd/system/multi-user.target.wants/sealhost.service
state | diff /tmp/before -

# A first install starts nothing, and finds the record whole.
: >/run/calls
dpkg -i /mnt/new.deb
called '--system daemon-reload'
state | diff /tmp/before -
END

as_service sealhost --config hsm/config.toml audit verify
