//! Kernels as people have them, repacked from Debian's.

use std::io::Read;

use iotape::lab::guest::Kernel;
use serde_json::Value;

use crate::kernels::package;
use crate::support::Bench;

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64 rpmbuild zstd" each_layout_unpacks_to_its_image_and_modules,
    "$IOTAPE_KERNELS qemu-system-x86_64 root" an_installed_release_boots_by_its_name,
    "$IOTAPE_KERNELS" what_is_no_kernel_or_several_exits_2_before_anything_boots,
    "$IOTAPE_KERNELS qemu-system-x86_64 mkfs.btrfs" btrfs_mounts_and_the_scheduler_is_pinned,
}

/// Leaves `tree`, with the image and the few modules of a virtio disk, and `$release`.
const UNPACK: &str = "set -e; dpkg-deb -x $package tree; release=$(ls tree/lib/modules); \
    find tree -name '*.ko' ! -name 'virtio*' -delete; rm -r tree/usr";

const REPACK: &str = r#"
    deb() {
        mkdir $1/DEBIAN
        printf 'Package: %s\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: none\n' $1 > $1/DEBIAN/control
        dpkg-deb -Zzstd -b $1 debs/$1_1_amd64.deb
    }
    mkdir debs image modules extra
    cp -r tree/boot image; cp -r tree/lib modules
    mv $(find modules -name virtio_blk.ko) extra; zstd -q --rm $(find modules extra -name '*.ko')
    deb image; deb modules; deb extra

    mkdir -p root/lib/modules/$release; cp tree/boot/vmlinuz* root/lib/modules/$release/vmlinuz
    cp -r tree/lib root; xz $(find root -name '*.ko')
    cat > kernel.spec <<END
Name: kernel-core
Version: 1
Release: 1
Summary: none
License: none
%description
%package -n kernel-modules
Summary: none
%description -n kernel-modules
%install
cp -r $PWD/root/lib %{buildroot}
%files
/lib/modules/*/vmlinuz
/lib/modules/*/modules.*
%files -n kernel-modules
/lib/modules/*/kernel
END
    rpmbuild --quiet -bb -D "_topdir $PWD/rpm" -D '_binary_payload w1.zstdio' -D '__os_install_post %nil' kernel.spec

    tar -C tree -czf linux.tar.gz .
    mkdir -p build/arch/x86/boot build/debian; cp tree/boot/vmlinuz* build/arch/x86/boot/bzImage
    cp -r tree/lib/modules/*/kernel/drivers build
    # What an earlier build of another release left behind.
    mkdir build/stale; head -c 999 /dev/zero > build/stale/virtio_blk.ko
    LC_ALL=C sed "s/$release/$(echo $release | tr 6 5)/" tree/boot/vmlinuz* > build/debian/vmlinuz-old
"#;

fn unpacked(more: &str) -> Bench {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 50 --file-size 1MiB");
    bench.write("make.sh", format!("package={}; {UNPACK}; {more}", package("6.1")));
    bench.run("sh make.sh");
    bench
}

const ONCE: &str = "kernels t.iotape --runs 1 --json -o out";

/// The one run of each candidate.
fn runs(result: &Value, candidates: usize) -> Vec<&Value> {
    let runs = Vec::from_iter((0..candidates).map(|index| &result["candidates"][index]["runs"][0]));
    assert!(runs.iter().all(|run| run["requests"] == 50 && run["errors"] == 0), "{result}");
    runs
}

fn each_layout_unpacks_to_its_image_and_modules() {
    let bench = unpacked(REPACK);
    let original = |pattern: &str| {
        let found = bench.run(&format!("find tree -name '{pattern}'")).out;
        Some(bench.read(found.trim()))
    };
    let rpms =
        ["core", "modules"].map(|part| format!("rpm/RPMS/x86_64/kernel-{part}-1-1.x86_64.rpm"));
    let layouts: [&[&str]; 6] = [
        &["debs/image_1_amd64.deb", "debs/modules_1_amd64.deb", "debs/extra_1_amd64.deb"],
        &["debs"],
        &[&rpms[0], &rpms[1]],
        &["linux.tar.gz"],
        &["tree"],
        &["build"],
    ];
    for layout in layouts {
        let paths = Vec::from_iter(layout.iter().map(|name| bench.path(name)));
        let kernel = Kernel::open(&paths[0], &paths[1..]).unwrap();
        let mut image = Vec::new();
        kernel.image().unwrap().read_to_end(&mut image).unwrap();
        assert!(Some(image) == original("vmlinuz*"), "{layout:?}");
        for name in ["virtio_blk", "virtio_pci", "virtio_ring"] {
            assert!(kernel.module(name).unwrap() == original(&format!("{name}.ko")), "{layout:?}");
        }
    }
    let [core, modules] = rpms;
    let split = format!("iotape {ONCE} --bus virtio --kernel {core} --modules {modules}");
    let result = bench.run(&split).json();
    runs(&result, 1);
    assert_eq!(result["candidates"][0]["name"], "kernel-core-1-1.x86_64");
}

fn an_installed_release_boots_by_its_name() {
    let bench = unpacked("");
    // Only this namespace sees the kernel as installed.
    let install =
        "mount --bind tree/boot /boot; mount -t overlay -o lowerdir=tree/lib:/lib none /lib";
    let line = format!("{install}; $0 {ONCE} --bus virtio --kernel $(ls tree/lib/modules)");
    let result = bench.shell(&format!("unshare -m sh -ec '{line}' $0")).exits(0).json();
    assert_eq!(runs(&result, 1)[0]["kernel"], result["candidates"][0]["name"]);
}

fn what_is_no_kernel_or_several_exits_2_before_anything_boots() {
    let bench = unpacked(
        "mkdir two; cp tree/boot/vmlinuz* two; tar -czf modules.tgz tree/lib; : > empty; \
         LC_ALL=C sed s/$release/$(echo $release | tr 6 5)/ two/* > two/vmlinuz-old",
    );
    for (wrong, complaint) in [
        ("t.iotape", "is no kernel"),
        ("empty", "is no kernel"),
        ("/bin/sh", "is no kernel"),
        ("modules.tgz", "holds no vmlinuz"),
        ("two", "several kernels"),
        ("9.9.9-none", "No such file"),
        ("tree --modules t.iotape", "holds no modules"),
    ] {
        // `tree` has no null_blk, which the counted clock would complain of first.
        bench
            .attempt(&format!("iotape {ONCE} --clock real --kernel tree --kernel {wrong}"))
            .refuses(complaint);
        assert!(!bench.path("out/tree").exists() && bench.leftovers().is_empty());
    }
}

fn btrfs_mounts_and_the_scheduler_is_pinned() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 50 --file-size 1MiB");
    let kernels = ["5.10", "7", "6.1"].map(package).join(" --kernel ");
    let schedulers = "--scheduler bfq --scheduler kyber --scheduler elevator";
    let ended =
        bench.attempt(&format!("iotape {ONCE} --disk btrfs {schedulers} --kernel {kernels}"));
    let result = ended.json();
    for (run, scheduler) in runs(&result, 2).into_iter().zip(["bfq", "kyber"]) {
        let storage = run["storage"][0].as_str().unwrap();
        assert!(storage.starts_with("btrfs") && storage.contains(scheduler), "{storage}");
        let [own, all] = [&run["cpu"], &run["cpu"]["machine"]].map(|of| &of["context_switches"]);
        assert!(all.as_u64().unwrap() > own.as_u64().unwrap());
    }
    let cause = result["candidates"][2]["failure"]["cause"].as_str().unwrap();
    assert!(cause.contains("the scheduler elevator"), "{cause}");

    let reason = result["candidates"][0]["emulated_because"].as_str();
    assert_eq!(reason.is_some(), result["candidates"][0]["runs"][0]["emulated"] == true);
    assert_eq!(ended.err.matches("KVM is not used: ").count(), usize::from(reason.is_some()));
}
