Name: iotape
Version: %{iotape_version}
Release: 1
Summary: Record an application's disk I/O, and predict it elsewhere
License: MIT OR Apache-2.0
AutoReqProv: no

# The binary is ready, and may be for another processor.
%global __os_install_post %{nil}
%global _build_id_links none

%description
iotape records disk I/O with eBPF, says why it is slow, and predicts what a
server's clients would see on another disk or kernel.

%install
cp -a "%{iotape_tree}/." "%{buildroot}"

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart 'iotape@*.service'
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl stop 'iotape@*.service'
    systemctl disable iotape@.service
fi

%files
/usr/bin/iotape
/usr/lib/systemd/system/iotape@.service
/usr/share/bash-completion/completions/iotape
/usr/share/fish/vendor_completions.d/iotape.fish
/usr/share/zsh/site-functions/_iotape
/usr/share/man/man1/iotape.1.gz
%doc /usr/share/doc/iotape
