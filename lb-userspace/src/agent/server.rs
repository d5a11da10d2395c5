//! `weir agent`: runs on a backend, and answers each connection with one line.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time,
};

use super::{
    PORT,
    gauge::{Gauge, Jiffies},
};

/// A reading this old is not reported, as when the load file's disk hangs.
const STALE: Duration = Duration::from_secs(5);
/// How long a client has to hang up, and how many are waited for at once.
const PATIENCE: Duration = Duration::from_secs(1);
const LINGERING: usize = 256;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "agent-options")]
pub struct Options {
    /// Listen here, not on port 9777 of every IPv4 and IPv6 address
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// Report the number in FILE, from 0 to 100, not the busier of CPU and memory
    #[arg(long, value_name = "FILE")]
    load_file: Option<PathBuf>,
    /// Ask for no new connections while FILE exists
    #[arg(long, value_name = "FILE", default_value = "/run/weir-agent.drain")]
    drain_file: PathBuf,
}

/// The last load that could be read, and when.
type Latest = Option<(u8, Instant)>;

pub async fn run(options: Options) -> Result<()> {
    let listener = match options.listen {
        Some(address) => listen(address).with_context(|| format!("cannot listen on {address}"))?,
        None => listen((Ipv6Addr::UNSPECIFIED, PORT).into())
            .or_else(|error| match error.raw_os_error() {
                Some(nix::libc::EAFNOSUPPORT) => listen((Ipv4Addr::UNSPECIFIED, PORT).into()),
                _ => Err(error),
            })
            .with_context(|| format!("cannot listen on port {PORT}"))?,
    };
    log::info!("listening on {}", listener.local_addr()?);
    serve(listener, options).await
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

async fn serve(listener: TcpListener, options: Options) -> Result<()> {
    let gauge = options.load_file.map_or(Gauge::Host(Jiffies::default()), Gauge::File);
    let (publish, latest) = watch::channel(None);
    thread::Builder::new()
        .spawn(move || sample(gauge, &publish))
        .context("cannot start a thread")?;
    let lingering = Arc::new(Semaphore::new(LINGERING));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let line = line(*latest.borrow(), options.drain_file.exists());
                tokio::spawn(time::timeout(PATIENCE, answer(stream, line, lingering.clone())));
            }
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn sample(mut gauge: Gauge, publish: &watch::Sender<Latest>) {
    let mut failing = false;
    while !publish.is_closed() {
        let reading = gauge.read();
        match &reading {
            Ok(load) => _ = publish.send_replace(Some((*load, Instant::now()))),
            Err(error) if !failing => log::warn!("{error:#}"),
            Err(_) => {}
        }
        failing = reading.is_err();
        thread::sleep(gauge.interval());
    }
}

fn line(latest: Latest, draining: bool) -> String {
    let state = if draining { "drain" } else { "ready" };
    match latest {
        Some((load, at)) if at.elapsed() < STALE => format!("load:{load} {state}\n"),
        _ => format!("{state}\n"),
    }
}

async fn answer(mut stream: TcpStream, line: String, lingering: Arc<Semaphore>) -> io::Result<()> {
    stream.write_all(line.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing on unread bytes, such as HAProxy's `agent-send`, resets the connection, and the
    // line could be lost with it.
    if let Ok(_permit) = lingering.try_acquire() {
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tokio::io::AsyncReadExt;

    use super::*;

    /// Moves this thread, and so the test's runtime, off the host's network.
    fn isolate() {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).expect("this test needs root");
        let status = std::process::Command::new("ip").args(["link", "set", "lo", "up"]).status();
        assert!(status.expect("this test needs `ip`").success());
    }

    async fn wait_for(address: SocketAddr, expected: &str) {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            let (mut stream, mut heard) =
                (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(b"hello\n").await.unwrap();
            stream.read_to_string(&mut heard).await.unwrap();
            if heard == expected {
                return;
            }
            assert!(Instant::now() < deadline, "{heard:?} is not {expected:?}");
            time::sleep(Duration::from_millis(10)).await;
        }
    }

    #[tokio::test]
    async fn one_listener_takes_both_families() {
        isolate();
        let listener = listen((Ipv6Addr::UNSPECIFIED, 0).into()).unwrap();
        let port = listener.local_addr().unwrap().port();
        for host in ["127.0.0.1", "::1"] {
            let _client = TcpStream::connect((host, port)).await.unwrap();
            assert_eq!(listener.accept().await.unwrap().1.ip().to_canonical().to_string(), host);
        }
    }

    #[tokio::test]
    async fn the_agent_follows_its_files_whatever_other_clients_do() {
        isolate();
        let directory = std::env::temp_dir().join(format!("weir-agent-{}", std::process::id()));
        fs::create_dir_all(&directory).unwrap();
        let (load, drain) = (directory.join("load"), directory.join("drain"));
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let options =
            Options { listen: None, load_file: Some(load.clone()), drain_file: drain.clone() };
        tokio::spawn(serve(listener, options));

        let _never_reads = TcpStream::connect(address).await.unwrap();
        wait_for(address, "ready\n").await;
        fs::write(&load, "42\n").unwrap();
        wait_for(address, "load:42 ready\n").await;
        fs::write(&drain, "").unwrap();
        wait_for(address, "load:42 drain\n").await;
        fs::remove_file(&drain).unwrap();
        fs::write(&load, "7").unwrap();
        wait_for(address, "load:7 ready\n").await;
        fs::remove_dir_all(&directory).unwrap();
    }
}
