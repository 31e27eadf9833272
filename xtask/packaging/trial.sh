#!/bin/bash
# Runs at boot in a guest that has systemd and PostgreSQL, and leaves its results in /root/out.
set -euxo pipefail
readonly database=postgresql@15-main
readonly service=iotape@$database.service
cd /root/out

if command -v cargo rustc cc; then exit 1; fi
dpkg --install ../iotape.deb
systemd-analyze verify --man=no "$service"
systemd-analyze security --threshold=50 "$service" > security.txt

# The database's disk, with a delay in milliseconds.
table() { echo "0 $(blockdev --getsz /dev/vdb) delay /dev/vdb 0 $1"; }
delay() { dmsetup reload data --table "$(table "$1")" && dmsetup resume --nolockfs data; }
dmsetup create data --table "$(table 0)"
mount /dev/mapper/data /var/lib/postgresql
until_logged() { timeout 300 sh -c "until journalctl -u $service | grep -q '$1'; do sleep 2; done"; }

systemctl enable --now "$service"
until_logged 'recording to'
systemctl start "$database"
runuser -u postgres -- psql -c 'CREATE TABLE t (n int)'
echo 'INSERT INTO t VALUES (1)' > /tmp/insert.sql
while :; do runuser -u postgres -- pgbench -n -c 2 -T 600 -R 20 -L 100 -f /tmp/insert.sql || sleep 1; done &> /dev/null &
sleep 5
systemctl restart "$database"
sleep 20
delay 400
sleep 8
delay 0
until_logged 'saved '
sleep 5
cp "/run/iotape/$database.prom" metrics.prom
systemctl stop "$service"
journalctl -o cat -u "$service" > journal.txt
cp -r "/var/lib/iotape/$database" captures
iotape report captures/stall.iotape -o stall.png
iotape stats --json captures/stall.iotape > stall.json

iotape record -o package.iotape --unit "$database" --probes quick --duration 3s
iotape replay package.iotape -o package-replay.iotape
iotape report package.iotape package-replay.iotape -o package.png

for step in record replay report; do
    cp "../bundle/$step.json" ../bundle/config.json
    runc run --bundle ../bundle "$step" < /dev/null
done
iotape stats --json image.iotape > image.json

dpkg --remove iotape
test ! -e "/etc/systemd/system/multi-user.target.wants/$service" -a -e "/var/lib/iotape/$database/stall.iotape"
touch passed
