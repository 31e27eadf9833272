//! A server's host and its clients', as two network namespaces.

use anyhow::Result;

use crate::shell::read;

/// The server's, from the range that is kept for examples.
pub const ADDRESS: &str = "192.0.2.1";
const CLIENT_ADDRESS: &str = "192.0.2.2";

/// Packets between them arrive in a kernel thread, as from a card, and so no client wakes the server itself.
pub struct Network {
    server: String,
    client: String,
}

impl Network {
    pub fn start() -> Result<Self> {
        let name = |side: &str| format!("iotape-{}-{side}", std::process::id());
        let network = Self { server: name("server"), client: name("client") };
        let Self { server, client } = &network;
        read(&format!("ip netns add {server}"))?;
        read(&format!("ip netns add {client}"))?;
        read(&format!("ip -n {server} link add eth type veth peer eth netns {client}"))?;
        for (host, address) in [(server, ADDRESS), (client, CLIENT_ADDRESS)] {
            // Only these offloads make veth use NAPI, which can then be given its thread.
            read(&format!("ip netns exec {host} ethtool --features eth tso off gro on"))?;
            read(&format!("ip -n {host} address add {address}/30 dev eth"))?;
            read(&format!("ip -n {host} link set lo up"))?;
            read(&format!("ip -n {host} link set eth up"))?;
            read(&format!("ip netns exec {host} sh -c 'echo 1 > /sys/class/net/eth/threaded'"))?;
        }
        Ok(network)
    }

    /// What to put before a command for it to run there.
    pub fn on_server(&self) -> String {
        format!("nsenter --net=/run/netns/{}", self.server)
    }

    pub fn on_client(&self) -> String {
        format!("nsenter --net=/run/netns/{}", self.client)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in [&self.server, &self.client] {
            let _ = read(&format!("ip netns delete {host}"));
        }
    }
}
