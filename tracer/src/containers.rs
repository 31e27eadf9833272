//! Names the container that a process is in, from its cgroup.

use std::path::Path;

use iotape_traces::text;
use rustc_hash::FxHashMap;

/// The kubelet keeps a link there for each container, `POD_NAMESPACE_CONTAINER-ID.log`. A cgroup has only ids.
const KUBELET_LINKS: &str = "/proc/1/root/var/log/containers";
const MOST_KEPT: usize = 1024;
const ID_DIGITS: usize = 64;
/// As the runtimes' own commands print them.
const SHORT_ID_DIGITS: usize = 12;

/// By the cgroup's path.
#[derive(Default)]
pub struct Containers(FxHashMap<String, Option<String>>);

impl Containers {
    pub fn of(&mut self, pid: u32) -> Option<String> {
        let groups = procfs::process::Process::new(pid as i32).ok()?.cgroups().ok()?;
        if self.0.len() > MOST_KEPT {
            self.0.clear();
        }
        groups.into_iter().find_map(|group| {
            if let Some(known) = self.0.get(&group.pathname) {
                return known.clone();
            }
            let found = name(&group.pathname, Path::new(KUBELET_LINKS));
            // The kubelet may be yet to make its link, and with it the name has a namespace.
            if found.as_ref().is_none_or(|name| !name.contains(" of pod ") || name.contains('/')) {
                self.0.insert(group.pathname, found.clone());
            }
            found
        })
    }
}

fn name(cgroup: &str, kubelet_links: &Path) -> Option<String> {
    let Some(id) = cgroup.rsplit('/').find_map(container_id) else {
        let name = cgroup.split('/').find_map(|folder| folder.strip_prefix("lxc.payload."))?;
        return Some(format!("container {}", text::shortened(name, 100)));
    };
    let short_id = &id[..SHORT_ID_DIGITS];
    Some(kubelets_name(id, kubelet_links).unwrap_or_else(|| {
        match cgroup.split('/').find_map(pod_uid) {
            Some(uid) => format!("container {short_id} of pod {uid}"),
            None => format!("container {short_id}"),
        }
    }))
}

/// In `ID`, `docker-ID.scope`, `cri-containerd-ID.scope` and the like. Podman's monitor is outside its container.
fn container_id(folder: &str) -> Option<&str> {
    let id = folder.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_id && !folder.contains("conmon-")).then_some(id)
}

/// In `podUID`, or in `kubepods-burstable-podUID.slice`, where it has underscores.
fn pod_uid(folder: &str) -> Option<String> {
    let name = folder.split('.').next()?;
    let uid = name.strip_prefix("pod").or_else(|| Some(name.rsplit_once("-pod")?.1))?;
    let is_uid =
        uid.len() >= 32 && uid.chars().all(|own| own.is_ascii_hexdigit() || "-_".contains(own));
    is_uid.then(|| uid.replace('_', "-"))
}

fn kubelets_name(id: &str, links: &Path) -> Option<String> {
    let ending = format!("-{id}.log");
    std::fs::read_dir(links).ok()?.flatten().find_map(|link| {
        let link = link.file_name();
        let (pod, rest) = link.to_str()?.strip_suffix(&ending)?.split_once('_')?;
        let (namespace, container) = rest.split_once('_')?;
        Some(format!("container {container} of pod {namespace}/{pod}"))
    })
}

#[test]
fn each_runtimes_cgroups_are_read() {
    let (id, known) = ("3f2a1b9c0d4e".repeat(6)[..64].to_owned(), "a".repeat(64));
    let uid = "1c2d3e4f-0000-4000-8000-123456789abc";
    let links = tempfile::tempdir().unwrap();
    std::fs::write(links.path().join(format!("db-0_shop_maria-db-{known}.log")), "").unwrap();
    let (alone, in_pod) =
        ("container 3f2a1b9c0d4e", format!("container 3f2a1b9c0d4e of pod {uid}"));
    let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
    for (cgroup, expected) in [
        (format!("/docker/{id}"), Some(alone)),
        (format!("/system.slice/docker-{id}.scope/init.scope"), Some(alone)),
        (format!("/machine.slice/libpod-{id}.scope/container"), Some(alone)),
        (format!("/machine.slice/libpod-conmon-{id}.scope"), None),
        (format!("/kubepods/burstable/pod{uid}/{id}"), Some(&in_pod[..])),
        (format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"), Some(&in_pod)),
        (format!("/../../{slice}/crio-{id}.scope"), Some(&in_pod)),
        (format!("/kubepods/pod{uid}/{known}"), Some("container maria-db of pod shop/db-0")),
        ("/lxc.payload.web/system.slice".into(), Some("container web")),
        ("/system.slice/mariadb.service".into(), None),
    ] {
        assert_eq!(name(&cgroup, links.path()).as_deref(), expected, "{cgroup}");
    }
}
