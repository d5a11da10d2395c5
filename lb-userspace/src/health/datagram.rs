//! The `udp`, `dns` and `ping` checks.

use std::io;

use lb_common::checksum::Sum;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::Interest;

use super::{socket::Line, verdict::Outcome};

/// Sends `message`, and reads answers until `judge` has an opinion of one.
async fn exchange(
    line: &mut Line,
    message: &[u8],
    judge: impl Fn(&[u8]) -> Option<Outcome>,
) -> Outcome {
    let conversation = async {
        let (socket, mut buffer) = (line.send(message).await?, vec![0; 4096]);
        loop {
            // A refusal makes the socket ready for an error, and not for reading.
            let read = || {
                socket2::SockRef::from(&socket)
                    .take_error()?
                    .map_or_else(|| socket.try_recv(&mut buffer), Err)
            };
            let length = socket.async_io(Interest::READABLE | Interest::ERROR, read).await?;
            if let Some(outcome) = judge(&buffer[..length]) {
                return io::Result::Ok(outcome);
            }
        }
    };
    conversation.await.unwrap_or_else(|error| Err(line.complain(&error)))
}

pub fn contains(haystack: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(haystack).contains(text)
}

pub async fn udp(line: &mut Line, send: &str, expect: Option<&str>) -> Outcome {
    let lacking = |answer: &[u8]| {
        expect
            .filter(|text| !contains(answer, text))
            .map(|text| format!("the answer lacks {text:?}"))
    };
    exchange(line, send.as_bytes(), |answer| Some(lacking(answer).map_or(Ok(()), Err))).await
}

/// With a `name`, the server must resolve it. Without, any answer but a failure of its own will do.
pub async fn dns(line: &mut Line, name: Option<&str>) -> Outcome {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let kind = if name.is_some() { TYPE::A } else { TYPE::NS };
    query.questions.push(Question::new(
        Name::new_unchecked(name.unwrap_or_default()),
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    let (id, message) = (query.id(), query.build_bytes_vec().map_err(|error| error.to_string())?);
    exchange(line, &message, |answer| {
        let answer = Packet::parse(answer)
            .ok()
            .filter(|it| it.id() == id && it.has_flags(PacketFlag::RESPONSE))?;
        let passes = answer.rcode() == RCODE::NoError
            || (name.is_none() && answer.rcode() != RCODE::ServerFailure);
        Some(if passes { Ok(()) } else { Err(format!("the query gave {:?}", answer.rcode())) })
    })
    .await
}

pub async fn ping(line: &mut Line) -> Outcome {
    let ipv4 = line.target.is_ipv4();
    let (request, reply, header) = if ipv4 { (8, 0, 20) } else { (128, 129, 0) };
    let [high, low] = line.id.to_be_bytes();
    let mut message = [request, 0, 0, 0, high, low, 0, 1];
    // The kernel fills in ICMPv6's own.
    let checksum = Sum::of_word(u64::from_le_bytes(message)).checksum();
    message[2..4].copy_from_slice(&checksum.to_le_bytes());
    exchange(line, &message, |answer| {
        let answer = answer.get(header..header + message.len())?;
        (answer[0] == reply && answer[4..] == message[4..]).then_some(Ok(()))
    })
    .await
}
