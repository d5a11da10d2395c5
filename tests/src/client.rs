//! The lab's client, with real sockets.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream, UdpSocket},
    thread,
    time::Duration,
};

use socket2::{Domain, Socket, Type};

use crate::{backend::pattern, namespace::Namespace};

/// Long enough for several retransmissions on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Client {
    pub namespace: Namespace,
}

/// Who answered, and the source that it saw.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Greeting {
    pub backend: String,
    pub sees: SocketAddr,
}

impl Greeting {
    fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut line = String::new();
        reader.read_line(&mut line)?;
        let parsed = line
            .trim_end()
            .split_once(' ')
            .and_then(|(name, sees)| Some((name, sees.parse().ok()?)));
        let (backend, sees) =
            parsed.ok_or_else(|| io::Error::other(format!("{line:?} is no greeting")))?;
        Ok(Self { backend: backend.to_owned(), sees })
    }
}

impl Client {
    pub fn new(namespace: Namespace) -> Self {
        // Tests pick their own ports below these.
        namespace.sysctl("ipv4/ip_local_port_range", "20000 65000");
        namespace.sysctl("ipv4/tcp_tw_reuse", "1");
        Self { namespace }
    }

    fn socket(&self, from: Option<SocketAddr>, to: SocketAddr, kind: Type) -> io::Result<Socket> {
        let socket = self.namespace.enter(|| Socket::new(Domain::for_address(to), kind, None))?;
        // Left to choose, Linux may give two such UDP sockets one port, and one of them all replies.
        let has_port = from.is_some_and(|from| from.port() != 0);
        socket.set_reuse_address(has_port || kind == Type::STREAM)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        from.map_or(Ok(()), |from| socket.bind(&from.into()))?;
        Ok(socket)
    }

    pub fn dial(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
    ) -> io::Result<TcpStream> {
        let socket = self.socket(from, to, Type::STREAM)?;
        socket.set_tcp_nodelay(true)?;
        socket.connect_timeout(&to.into(), timeout)?;
        Ok(socket.into())
    }

    pub fn try_connect(&self, from: Option<SocketAddr>, to: SocketAddr) -> io::Result<Connection> {
        Connection::greet(self.dial(from, to, TIMEOUT)?)
    }

    #[track_caller]
    pub fn connect(&self, to: SocketAddr) -> Connection {
        self.try_connect(None, to).unwrap_or_else(|error| panic!("cannot connect to {to}: {error}"))
    }

    #[track_caller]
    pub fn connect_from(&self, from: SocketAddr, to: SocketAddr) -> Connection {
        // Another thread's child may hold the port's last socket open, until it runs its own program.
        let mut tries = (0..1000).map(|_| {
            self.try_connect(Some(from), to)
                .inspect_err(|_| thread::sleep(Duration::from_millis(10)))
        });
        let outcome = tries.find(|it| {
            !it.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
        });
        outcome
            .expect("the port is free")
            .unwrap_or_else(|error| panic!("cannot connect from {from} to {to}: {error}"))
    }

    /// Connects until it is this backend that answers.
    #[track_caller]
    pub fn connect_to_backend(&self, to: SocketAddr, backend: &str) -> Connection {
        (0..500)
            .map(|_| self.connect(to))
            .find(|it| it.greeting.backend == backend)
            .expect("that backend answers")
    }

    #[track_caller]
    pub fn hold(&self, to: SocketAddr, count: usize) -> Vec<Connection> {
        (0..count).map(|_| self.connect(to)).collect()
    }

    /// How many of this many new connections each backend answers.
    #[track_caller]
    pub fn spread(&self, to: SocketAddr, connections: usize) -> BTreeMap<String, usize> {
        let mut spread = BTreeMap::new();
        (0..connections)
            .for_each(|_| *spread.entry(self.connect(to).greeting.backend).or_default() += 1);
        spread
    }

    #[track_caller]
    pub fn udp(&self, from: Option<SocketAddr>, to: SocketAddr) -> Datagrams {
        let socket = self.socket(from, to, Type::DGRAM).expect("a UDP socket");
        socket.connect(&to.into()).expect("there is a route to the VIP");
        Datagrams(socket.into())
    }

    /// Makes one HTTP request, and returns the name of the backend that answered.
    pub fn get(&self, to: SocketAddr) -> io::Result<String> {
        Ok(Greeting::read(&mut self.request(to, "/")?)?.backend)
    }

    /// Returns the body.
    fn request(&self, to: SocketAddr, path: &str) -> io::Result<BufReader<TcpStream>> {
        let mut stream = self.dial(None, to, TIMEOUT)?;
        stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes())?;
        let mut reader = BufReader::new(stream);
        while reader.read_line(&mut String::new())? > "\r\n".len() {}
        Ok(reader)
    }

    /// Fetches this many bytes over HTTP, and checks each.
    pub fn download(&self, to: SocketAddr, length: usize) -> io::Result<()> {
        expect_pattern(&mut self.request(to, &format!("/bytes/{length}"))?, length)
    }
}

fn expect_pattern(reader: &mut impl Read, length: usize) -> io::Result<()> {
    let expected: Vec<_> = (0..251 * 256).map(pattern).collect();
    let mut block = expected.clone();
    let began = std::time::Instant::now();
    for done in (0..length).step_by(block.len()) {
        if began.elapsed() > crate::wait::PATIENCE {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let size = block.len().min(length - done);
        reader.read_exact(&mut block[..size])?;
        if block[..size] != expected[..size] {
            return Err(io::Error::other(format!(
                "the bytes after {done} are not those that were sent"
            )));
        }
    }
    Ok(())
}

/// A TCP connection to a backend that echoes.
pub struct Connection {
    pub stream: TcpStream,
    pub greeting: Greeting,
}

impl Connection {
    pub fn greet(mut stream: TcpStream) -> io::Result<Self> {
        stream.write_all(b"ECHO\n")?;
        Ok(Self { greeting: Greeting::read(&mut BufReader::new(&stream))?, stream })
    }

    /// Sends a few random bytes, and checks their echo.
    pub fn ping(&self) -> io::Result<()> {
        let (sent, mut echo) = (fastrand::u128(..).to_le_bytes(), [0; 16]);
        (&self.stream).write_all(&sent)?;
        (&self.stream).read_exact(&mut echo)?;
        if echo == sent { Ok(()) } else { Err(io::Error::other("the echo is not what was sent")) }
    }

    /// Sends this many bytes, and checks their echo.
    pub fn transfer(&self, length: usize) -> io::Result<()> {
        let block: Vec<_> = (0..251 * 256).map(pattern).collect();
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..length).step_by(block.len()).try_for_each(|sent| {
                    (&self.stream).write_all(&block[..block.len().min(length - sent)])
                })
            });
            expect_pattern(&mut &self.stream, length)
                .inspect_err(|_| _ = self.stream.shutdown(Shutdown::Both))
        })
    }

    /// Closes, and waits for the backend to close too.
    pub fn finish(mut self) -> io::Result<()> {
        self.stream.shutdown(Shutdown::Write)?;
        self.stream.read_to_end(&mut Vec::new()).map(drop)
    }

    /// Closes with a RST, which frees the source port at once.
    pub fn abort(self) {
        socket2::SockRef::from(&self.stream)
            .set_linger(Some(Duration::ZERO))
            .expect("linger can be set");
    }
}

#[track_caller]
pub fn assert_alive(connections: &[Connection]) {
    for connection in connections {
        connection.ping().unwrap_or_else(|error| {
            panic!("lost the connection {:?}: {error}", connection.greeting)
        });
    }
}

/// A connected UDP socket.
pub struct Datagrams(pub UdpSocket);

impl Datagrams {
    /// Sends a datagram of this length, and checks its echo.
    pub fn try_ask(&self, length: usize) -> io::Result<Greeting> {
        let sent: Vec<_> = (0..length).map(|_| fastrand::u8(..)).collect();
        self.0.send(&sent)?;
        let mut buffer = vec![0; length + 100];
        let received = self.0.recv(&mut buffer)?;
        let mut echo = &buffer[..received];
        let greeting = Greeting::read(&mut echo)?;
        if echo == sent {
            Ok(greeting)
        } else {
            Err(io::Error::other("the echo is not what was sent"))
        }
    }

    /// The name of the backend that answers.
    #[track_caller]
    pub fn ask(&self) -> String {
        self.try_ask(32).expect("a datagram is echoed").backend
    }
}
