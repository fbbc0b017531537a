//! A run of records in one buffer. A commit holds thousands, and an allocation for each key and
//! value would cost more than encoding them does.

#[derive(Default)]
pub(crate) struct Records {
    bytes: Vec<u8>,
    /// Where each record's key starts, where its value starts, and where that ends.
    bounds: Vec<[usize; 3]>,
}

impl Records {
    pub fn with_capacity(records: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), bounds: Vec::with_capacity(records) }
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.push_with(key, |bytes| bytes.extend_from_slice(value));
    }

    /// Adds a record whose value `write` appends to the buffer.
    pub fn push_with(&mut self, key: &[u8], write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        write(&mut self.bytes);
        self.bounds.push([start, start + key.len(), self.bytes.len()]);
    }

    pub fn get(&self, at: usize) -> (&[u8], &[u8]) {
        let [key, value, end] = self.bounds[at];
        (&self.bytes[key..value], &self.bytes[value..end])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.len()).map(|at| self.get(at))
    }

    pub fn truncate(&mut self, records: usize) {
        self.bounds.truncate(records);
        self.bytes.truncate(self.bounds.last().map_or(0, |bounds| bounds[2]));
    }

    pub fn len(&self) -> usize {
        self.bounds.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bounds.is_empty()
    }

    /// The size of all keys and values.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Records {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(records: I) -> Self {
        let mut all = Self::default();
        records.into_iter().for_each(|(key, value)| all.push(key.as_ref(), value.as_ref()));
        all
    }
}
