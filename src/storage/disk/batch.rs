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

#[derive(Debug, PartialEq)]
pub enum Edit<'a> {
    Put { key: &'a [u8], value: &'a [u8] },
    Delete { key: &'a [u8] },
    DeleteRange { from: &'a [u8], to: &'a [u8] },
}

impl<'a> Edit<'a> {
    fn key(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Put { key, .. } | Self::Delete { key } => Some(key),
            Self::DeleteRange { .. } => None,
        }
    }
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

    /// Edits with the same effect, ordered by key as far as the deleted ranges allow.
    pub fn sorted_edits(&self) -> Vec<Edit<'_>> {
        let mut edits = Vec::from_iter(self.edits());
        for run in edits.split_mut(|edit| edit.key().is_none()) {
            // The sort is stable, so a key's last edit still wins.
            run.sort_by_key(Edit::key);
        }
        edits
    }

    fn push(&mut self, verb: Verb, first: &[u8], second: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.extend_from_slice(first);
        let middle = self.bytes.len();
        second(&mut self.bytes);
        self.edits.push((verb, middle, self.bytes.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_keeps_each_keys_edits_in_order_and_on_their_side_of_a_deleted_range() {
        let put = |batch: &mut Batch, key, value| batch.put(&[key], |out| out.push(value));
        let (mut given, mut sorted) = (Batch::default(), Batch::default());
        for side in [0, 100] {
            let values = side..side + 100;
            for value in values.clone() {
                put(&mut given, value % 3, value);
            }
            given.delete(&[1]);
            given.delete_range(&[0], &[2]);

            for key in 0..3 {
                for value in values.clone().filter(|value| value % 3 == key) {
                    put(&mut sorted, key, value);
                }
                if key == 1 {
                    sorted.delete(&[1]);
                }
            }
            sorted.delete_range(&[0], &[2]);
        }
        assert_eq!(given.sorted_edits(), Vec::from_iter(sorted.edits()));
    }
}
