//! TLS records after a handshake. The first byte chooses the suite, the next two where the network
//! cuts, and the two after them how much room the reader has. The rest is steps: a kind (or `RAW`),
//! a length, how many more times the text is repeated, and the text.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use plait::tls::dry_run::{self, Sender, Suite};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::{Target, finish};

pub const TARGET: Target = Target {
    name: "tls",
    seeds,
    run,
};

const PADDED: u8 = 0;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;
/// The text goes on the wire as it is.
const RAW: u8 = 255;
/// No step begins beyond this, so that a run stays quick.
const WIRE_BYTES: usize = 40 << 10;

fn step(kind: u8, repeats: u8, text: &[u8]) -> Vec<u8> {
    [&[kind, text.len() as u8, repeats], text].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let first = [step(DATA, 0, b"hello"), step(DATA, 0, b"")].concat();
    let longest = step(DATA, 127, &[7; 128]);
    let only_older = step(ALERT, 0, &[1, 100]);
    let only_newer = [
        step(HANDSHAKE, 0, &[24, 0, 0, 1, 1]),
        step(PADDED, 0, &[b'a', DATA, 0, 0]),
    ]
    .concat();
    let goodbye = [step(ALERT, 0, &[1, 0]), step(RAW, 0, &[DATA, 3, 3, 0, 30])].concat();
    let seeds = (0..8).flat_map(|mode| {
        let own = [&only_older, &only_newer][usize::from(mode & 1)];
        let short = [&[mode, 0, 3, 2, 0][..], &first, own, &first, &goodbye].concat();
        [short, [&[mode, 40, 9, 128, 30][..], &longest, own].concat()]
    });
    seeds.collect()
}

/// Returns the wire, and all the data that was sealed in it.
fn play(suite: Suite, mut script: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut sender, mut wire, mut data) = (Sender::new(suite).unwrap(), Vec::new(), Vec::new());
    while let [kind, length, repeats, ref rest @ ..] = *script {
        if wire.len() > WIRE_BYTES {
            break;
        }
        let (text, rest) = rest.split_at(rest.len().min(length.into()));
        let text = text.repeat(1 + usize::from(repeats));
        script = rest;
        match kind {
            RAW => wire.extend(&text),
            _ => sender.seal(kind, &text, &mut wire).unwrap(),
        }
        match (kind, text.iter().rposition(|&byte| byte != 0)) {
            (DATA, _) => data.extend(&text),
            (PADDED, Some(end)) if suite.is_tls13 && text[end] == DATA => data.extend(&text[..end]),
            _ => {}
        }
    }
    (wire, data)
}

/// Gives out pieces of two sizes by turns, and has its reader wait before each.
struct Network<'a> {
    wire: &'a [u8],
    sizes: [usize; 2],
    is_ready: bool,
}

impl AsyncRead for Network<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.is_ready = !self.is_ready;
        if !self.is_ready {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.sizes.reverse();
        let count = self.sizes[0].min(self.wire.len()).min(into.remaining());
        let (piece, rest) = self.wire.split_at(count);
        into.put_slice(piece);
        self.wire = rest;
        Poll::Ready(Ok(()))
    }
}

/// What is read, and the error that ends it. Either end must last.
async fn hear(mut reader: impl AsyncRead + Unpin, sizes: [usize; 2]) -> (Vec<u8>, Option<String>) {
    let (mut heard, mut rooms) = (Vec::new(), sizes.map(|size| vec![0; size]));
    loop {
        rooms.reverse();
        match reader
            .read(&mut rooms[0])
            .await
            .map_err(|it| it.to_string())
        {
            Ok(count @ 1..) => heard.extend(&rooms[0][..count]),
            end => {
                let again = reader.read(&mut rooms[1]).await;
                assert_eq!(again.map_err(|it| it.to_string()), end);
                return (heard, end.err());
            }
        }
    }
}

fn run(input: &[u8]) -> bool {
    let [mode, cut, other_cut, room, other_room, ref script @ ..] = *input else {
        return false;
    };
    let suite = Suite {
        is_tls13: mode & 1 > 0,
        is_aes: mode & 2 > 0,
    };
    let (wire, data) = play(suite, script);
    let whole = dry_run::reader(suite, true, &wire[..]).unwrap();
    let (heard, error) = finish(hear(whole, [1 << 16; 2]));
    assert!(data.starts_with(&heard), "it read what was not sealed");

    // From one byte to more than any record, with 128 giving the room for the longest.
    let size = |byte: u8| 1 + usize::from(byte).pow(2);
    let network = Network {
        wire: &wire,
        sizes: [cut, other_cut].map(size),
        is_ready: false,
    };
    let in_pieces = dry_run::reader(suite, mode & 4 > 0, network).unwrap();
    let (heard_in_pieces, same_error) = finish(hear(in_pieces, [room, other_room].map(size)));
    assert!(heard_in_pieces == heard, "the cuts changed what was read");
    assert_eq!(same_error, error);
    error.is_none() && heard == data && !heard.is_empty()
}
