//! JSON's escapes, for text that may come in pieces which split its characters.

/// Runs of this length are searched without a branch, which the compiler vectorises.
const RUN_BYTES: usize = 128;

fn is_special(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

fn is_plain(run: &[u8]) -> bool {
    !run.iter().fold(false, |any, &byte| any | is_special(byte))
}

/// How many of the first bytes are surely ASCII that needs no escape.
pub fn plain_ascii_bytes(bytes: &[u8]) -> usize {
    let is_other = |byte: u8| is_special(byte) | !byte.is_ascii();
    let runs = bytes.chunks(RUN_BYTES);
    let plain = runs.take_while(|run| !run.iter().fold(false, |any, &byte| any | is_other(byte)));
    plain.map(<[u8]>::len).sum()
}

/// The letter after the backslash, for a special byte that has one.
fn letter(byte: u8) -> Option<u8> {
    match byte {
        b'"' | b'\\' => Some(byte),
        b'\n' => Some(b'n'),
        b'\r' => Some(b'r'),
        b'\t' => Some(b't'),
        _ => None,
    }
}

pub fn escape(out: &mut Vec<u8>, text: &[u8]) {
    let mut copied = 0;
    for (start, run) in (0..).step_by(RUN_BYTES).zip(text.chunks(RUN_BYTES)) {
        if is_plain(run) {
            continue;
        }
        for (at, &byte) in (start..).zip(run).filter(|(_, byte)| is_special(**byte)) {
            out.extend_from_slice(&text[copied..at]);
            copied = at + 1;
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            match letter(byte) {
                Some(letter) => out.extend([b'\\', letter]),
                None => out.extend([b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 15)]),
            }
        }
    }
    out.extend_from_slice(&text[copied..]);
}

/// How many bytes [`escape`] appends.
pub fn escaped_bytes(text: &[u8]) -> usize {
    let runs = text.chunks(RUN_BYTES).filter(|run| !is_plain(run));
    let special = runs.flatten().filter(|byte| is_special(**byte));
    let growth = special.map(|&byte| if letter(byte).is_some() { 1 } else { 5 });
    text.len() + growth.sum::<usize>()
}

/// Whether a large field is better sent as base64.
pub fn escapes_badly(text_bytes: usize, escaped_bytes: usize) -> bool {
    escaped_bytes > 2 * text_bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn text_escaped_in_any_two_pieces_reads_back(text in "(?s).{0,400}", cut in 0..400usize) {
            let (front, back) = text.as_bytes().split_at(cut.min(text.len()));
            let mut json = vec![b'"'];
            escape(&mut json, front);
            escape(&mut json, back);
            json.push(b'"');
            prop_assert_eq!(json.len(), escaped_bytes(text.as_bytes()) + 2);
            prop_assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
        }
    }
}
