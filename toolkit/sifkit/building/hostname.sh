#!/bin/sh
# conda-forge has no `hostname` that knows -I, so sifkit supplies this one.
name=$(uname -n)

full_name() {
    getent ahosts "$name" | awk -v name="$name" 'NR == 1 { name = $3 } END { print name }'
}

# The IPv4 address of each interface, in the kernel's order, and then the global IPv6 addresses.
all_addresses() {
    /usr/bin/python3 -ES - <<'END'
import fcntl, os, socket

SIOCGIFADDR, found = 0x8915, []
for _, interface in socket.if_nameindex():
    try:
        reply = fcntl.ioctl(socket.socket(), SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
    except OSError:  # It has no IPv4 address.
        continue
    if interface != "lo":
        found.append(socket.inet_ntoa(reply[20:24]))
if os.path.exists("/proc/net/if_inet6"):
    for address, _, _, scope, *_ in map(str.split, open("/proc/net/if_inet6")):
        if scope == "00":
            found.append(socket.inet_ntop(socket.AF_INET6, bytes.fromhex(address)))
print("".join(address + " " for address in found))
END
}

case $* in
    "") echo "$name" ;;
    -s | --short) echo "${name%%.*}" ;;
    -f | --fqdn | --long) full_name ;;
    -d | --domain) full_name | cut -s -d . -f 2- ;;
    -i | --ip-address) getent ahosts "$name" | awk '!seen[$1]++ { print $1 }' | xargs ;;
    -I | --all-ip-addresses) all_addresses ;;
    *) echo "usage: hostname [-s | -f | -d | -i | -I]" >&2; exit 1 ;;
esac
