//! Just enough of some servers' protocols to make a durable write.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

pub const PORT: u16 = 7654;
/// The rows that each server's table has, at least.
pub const KEYS: u32 = 100_000;

#[derive(Clone, Copy)]
pub enum Protocol {
    Postgres,
    /// In a transaction of five round trips, as `pgbench -N` makes.
    PostgresTransaction,
    Redis,
    Etcd,
    Mariadb,
}

impl std::str::FromStr for Protocol {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "postgres" => Self::Postgres,
            "postgres-transaction" => Self::PostgresTransaction,
            "redis" => Self::Redis,
            "etcd" => Self::Etcd,
            "mariadb" => Self::Mariadb,
            _ => bail!("no protocol {name}"),
        })
    }
}

pub struct Connection {
    protocol: Protocol,
    stream: TcpStream,
    /// When each round trip began and ended.
    pub round_trips: Vec<[Instant; 2]>,
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

impl Connection {
    pub fn open(protocol: Protocol, address: &str) -> Result<Self> {
        let stream = TcpStream::connect((address, PORT))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        let mut connection = Self { protocol, stream, round_trips: Vec::new() };
        match protocol {
            Protocol::Postgres | Protocol::PostgresTransaction => {
                connection.tell_postgres("", "\0\x03\0\0user\0postgres\0\0")?;
            }
            Protocol::Mariadb => {
                connection.round_trip(&[], |greeting| greeting.ends_with(b"password\0"))?;
                // Version 4.1 of the protocol, with a database named; then limits, which may be zero.
                let mut login = 0x8208_u32.to_le_bytes().to_vec();
                login.resize(32, 0);
                login.extend(b"root\0\0test\0");
                connection.tell_mariadb(1, &login)?;
            }
            Protocol::Redis | Protocol::Etcd => {}
        }
        connection.round_trips.clear();
        Ok(connection)
    }

    pub fn write(&mut self, key: u32) -> Result<()> {
        let account = format!("where aid = {key}");
        let update = format!("update pgbench_accounts set abalance = abalance + 1 {account}");
        match self.protocol {
            Protocol::Postgres => self.tell_postgres("Q", &format!("{update}\0")),
            Protocol::PostgresTransaction => {
                let select = format!("select abalance from pgbench_accounts {account}");
                let insert = format!("insert into pgbench_history (aid, delta) values ({key}, 1)");
                for statement in ["begin", &update, &select, &insert, "end"] {
                    self.tell_postgres("Q", &format!("{statement}\0"))?;
                }
                Ok(())
            }
            Protocol::Redis => {
                let command = format!("set key{key} {key:0400}\r\n");
                self.expect(command.as_bytes(), "\r\n", "+OK")
            }
            Protocol::Etcd => {
                // Digits are their own kind of base64.
                let body = format!(r#"{{"key":"{key:08}","value":"{key:0400}"}}"#);
                let head = format!("Host: etcd\r\nContent-Length: {}", body.len());
                let request = format!("POST /v3/kv/put HTTP/1.1\r\n{head}\r\n\r\n{body}");
                self.expect(request.as_bytes(), "}}", "200 OK")
            }
            Protocol::Mariadb => {
                let statement = format!("\x03update sbtest1 set c = rand() where id = {key}");
                self.tell_mariadb(0, statement.as_bytes())
            }
        }
    }

    fn tell_postgres(&mut self, kind: &str, body: &str) -> Result<()> {
        let length = (body.len() as u32 + 4).to_be_bytes();
        let message = [kind.as_bytes(), &length, body.as_bytes()].concat();
        let is_ready = |answer: &[u8]| answer[..answer.len() - 1].ends_with(b"Z\0\0\0\x05");
        let answer = self.round_trip(&message, is_ready)?;
        ensure!(!has(&answer, "SERROR"), "{}", String::from_utf8_lossy(&answer));
        Ok(())
    }

    fn tell_mariadb(&mut self, sequence: u8, body: &[u8]) -> Result<()> {
        let [low, middle, high, _] = (body.len() as u32).to_le_bytes();
        let packet = [&[low, middle, high, sequence], body].concat();
        let answer = self.round_trip(&packet, |answer| answer.len() > 4)?;
        ensure!(answer[4] == 0, "{}", String::from_utf8_lossy(&answer));
        Ok(())
    }

    fn expect(&mut self, request: &[u8], ending: &str, success: &str) -> Result<()> {
        let answer = self.round_trip(request, |answer| answer.ends_with(ending.as_bytes()))?;
        ensure!(has(&answer, success), "{}", String::from_utf8_lossy(&answer));
        Ok(())
    }

    fn round_trip(&mut self, request: &[u8], is_whole: impl Fn(&[u8]) -> bool) -> Result<Vec<u8>> {
        let mut answer = Vec::new();
        let mut piece = [0; 4096];
        let began = Instant::now();
        self.stream.write_all(request)?;
        while answer.is_empty() || !is_whole(&answer) {
            let length = self.stream.read(&mut piece)?;
            ensure!(length > 0, "the server hung up: {}", String::from_utf8_lossy(&answer));
            answer.extend(&piece[..length]);
        }
        self.round_trips.push([began, Instant::now()]);
        Ok(answer)
    }
}
