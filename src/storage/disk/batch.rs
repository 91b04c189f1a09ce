//! Edits that reach the index together or not at all.

/// Edits in order. Their keys and values share one buffer, which is reused.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// For each edit, where its two parts end.
    edits: Vec<(Verb, usize, usize)>,
}

#[derive(Clone, Copy, Debug)]
enum Verb {
    Put,
    Delete,
    DeleteRange,
}

pub enum Edit<'a> {
    Put { key: &'a [u8], value: &'a [u8] },
    Delete { key: &'a [u8] },
    DeleteRange { from: &'a [u8], to: &'a [u8] },
}

impl Batch {
    /// Sets a key to whatever `value` appends to the buffer.
    pub fn put(&mut self, key: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
        self.push(Verb::Put, key, value);
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.push(Verb::Delete, key, |_| {});
    }

    /// Deletes the keys in `from..to`.
    pub fn delete_range(&mut self, from: &[u8], to: &[u8]) {
        self.push(Verb::DeleteRange, from, |out| out.extend_from_slice(to));
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 << 20);
        self.edits.clear();
        self.edits.shrink_to(1 << 15);
    }

    pub fn edits(&self) -> impl ExactSizeIterator<Item = Edit<'_>> {
        let mut start = 0;
        self.edits.iter().map(move |&(verb, middle, end)| {
            let (key, value) = (&self.bytes[start..middle], &self.bytes[middle..end]);
            start = end;
            match verb {
                Verb::Put => Edit::Put { key, value },
                Verb::Delete => Edit::Delete { key },
                Verb::DeleteRange => Edit::DeleteRange {
                    from: key,
                    to: value,
                },
            }
        })
    }

    fn push(&mut self, verb: Verb, first: &[u8], second: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.extend_from_slice(first);
        let middle = self.bytes.len();
        second(&mut self.bytes);
        self.edits.push((verb, middle, self.bytes.len()));
    }
}
