# Debian's Prometheus, unpacked and not installed, so that no service starts.
need_packages mosquitto
if [ ! -x .tools/prometheus/usr/bin/promtool ]; then
    download=$(mktemp -d)
    chmod 777 "$download"
    (cd "$download" && { apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }; })
    mkdir -p .tools/prometheus
    dpkg-deb --extract "$download"/prometheus_*.deb .tools/prometheus
    rm -r "$download"
fi
mkdir -p .tools/bin
ln -sf ../prometheus/usr/bin/{prometheus,promtool} .tools/bin/
