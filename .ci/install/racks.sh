# Peers for the rack's drivers: three recorded PDUs for snmpsim, and NUT's server.
tools=$PWD/.tools
mkdir -p "$tools/bin"
if [ ! -d "$tools/pdu-recordings" ]; then
    download=$(mktemp -d)
    .venv/bin/python -m pip download --quiet --no-deps --dest "$download" snmpsim-data==1.0.1
    .venv/bin/python -m zipfile --extract "$download"/*.whl "$download"
    mkdir "$download/kept"
    cp "$download"/snmpsim_data/data/UPS/apc-*.snmprec "$download/kept"
    mv "$download/kept" "$tools/pdu-recordings"
    rm -r "$download"
fi

# NUT is unpacked and not installed: its packages would bring upsmon, which shuts machines down, and start services.
need_packages libnss3 libwrap0
if [ ! -x "$tools/nut/upsd" ]; then
    download=$(mktemp -d)
    apt-cache show nut-server >/dev/null 2>&1 || apt-get update -qq
    (cd "$download" && apt-get download -qq nut-server 'libupsclient[0-9]$' 2>/dev/null)
    for package in "$download"/*.deb; do
        dpkg-deb --extract "$package" "$download/root"
    done
    mkdir "$download/kept"
    find "$download/root" \( -path '*/nut/upsd' -o -name dummy-ups -o -name 'libupsclient.so*' \) -exec cp -a {} "$download/kept" \;
    mv "$download/kept" "$tools/nut"
    rm -r "$download"
fi
for program in upsd dummy-ups; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$tools/nut" "$tools/nut/$program" >"$tools/bin/$program"
    chmod +x "$tools/bin/$program"
done
