# The package over the released one, whose operator made the user and the folders.
served() { as_service sealhost --config "$root/etc/sealhost/config.toml" --root "$root/var/lib/sealhost" "$@"; }

inside <<'END'
useradd --system --gid daemon --home-dir /srv/signing --shell /bin/sh sealhost
install -d -o sealhost -m 700 /srv/signing
ln -s ../../srv/signing /var/lib/sealhost
install -d -g daemon -m 710 /etc/sealhost
echo '# ours' >/etc/sealhost/config.toml
dpkg -i /mnt/released.deb
END

served key generate tools
served sign-blob /etc/passwd --identity tools --output "$root/tmp/first.sig"

inside <<'END'
state /etc/sealhost >/tmp/before

mkdir -p /run/systemd/system
dpkg --refuse-downgrade -i /mnt/new.deb
called '--system daemon-reload' 'try-restart sealhost.service'
state /etc/sealhost | diff /tmp/before -
END

served sign-blob /etc/passwd --identity tools --output "$root/tmp/second.sig"
served audit verify

inside <<'END'
state /etc/sealhost >/tmp/before

# Where the machine's policy forbids restarts, there is none.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d
dpkg -i /mnt/new.deb
called '--system daemon-reload'
rm /usr/sbin/policy-rc.d

# A restart that fails is reported, and leaves the package installed.
echo 'exit 1' >>/usr/bin/systemctl
dpkg -i /mnt/new.deb 2>/tmp/errors
grep 'the server did not restart' /tmp/errors

dpkg --purge sealhost
state /etc/sealhost | diff /tmp/before -
END
