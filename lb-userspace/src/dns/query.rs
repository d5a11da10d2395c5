//! Reading a query.
//!
//! simple-dns writes the replies, but cannot do this: it fails on a type that it does not know,
//! which must get an empty answer, and it takes the flags of EDNS for its version.

const OPT: u16 = 41;
const LONGEST_LABEL: u8 = 63;
const LONGEST_NAME: usize = 255;

pub struct Query<'a> {
    /// As it is on the wire.
    pub name: &'a [u8],
    pub labels: Vec<&'a [u8]>,
    pub kind: u16,
    pub class: u16,
    pub edns: Option<Edns>,
}

#[derive(Clone, Copy)]
pub struct Edns {
    /// The longest datagram that the client takes.
    pub room: u16,
    pub version: u8,
    pub flags: u16,
}

impl<'a> Query<'a> {
    /// `body` is what follows the id and the flags. It must be one question, and perhaps EDNS.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(body);
        let counts = [reader.word()?, reader.word()?, reader.word()?, reader.word()?];
        let [1, 0, 0, additional @ (0 | 1)] = counts else { return None };

        let (start, mut labels) = (reader.0, Vec::new());
        // The first name of a message has nothing before it to point to.
        while let length @ 1.. = reader.byte().filter(|&length| length <= LONGEST_LABEL)? {
            labels.push(reader.bytes(length.into())?);
        }
        let name = Some(&start[..start.len() - reader.0.len()]);
        Some(Self {
            name: name.filter(|name| name.len() <= LONGEST_NAME)?,
            labels,
            kind: reader.word()?,
            class: reader.word()?,
            edns: if additional == 1 { Some(reader.edns()?) } else { None },
        })
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn word(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes([self.byte()?, self.byte()?]))
    }

    fn edns(&mut self) -> Option<Edns> {
        let (0, OPT) = (self.byte()?, self.word()?) else { return None };
        let (room, _code, version) = (self.word()?, self.byte()?, self.byte()?);
        let (flags, options) = (self.word()?, self.word()?);
        self.bytes(options.into()).map(|_| Edns { room, version, flags })
    }
}
