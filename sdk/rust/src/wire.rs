//! The ABI's types. `docs/plugin-abi.md` gives the bytes.

use std::borrow::Cow;

use crate::Result;

pub(crate) const VERSION: u32 = 1;

// The first byte of what a plugin says.
pub(crate) const ANSWER: u8 = 1;
pub(crate) const FAILURE: u8 = 2;
pub(crate) const LINE: u8 = 3;

const SHORT: &str = "the request is malformed: it ends in the middle of a field";

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, n: u32) -> Result<&'a [u8]> {
        let (field, rest) = self.0.split_at_checked(n as usize).ok_or(SHORT)?;
        self.0 = rest;
        Ok(field)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk().ok_or(SHORT)?;
        self.0 = rest;
        Ok(*field)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_le_bytes)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            n => self.take(n).map(Some),
        }
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        Ok(String::from_utf8_lossy(self.frame()?.0))
    }

    /// Returns a reader of a struct's fields. Those that it leaves unread are skipped.
    pub fn frame(&mut self) -> Result<Reader<'a>> {
        let size = self.u32()?;
        self.take(size).map(Reader)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.u32()? as usize;
        let mut items = Vec::with_capacity(count.min(self.0.len() / 8));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

pub(crate) struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    pub fn u8(&mut self, n: u8) {
        self.0.push(n);
    }

    pub fn u32(&mut self, n: u32) {
        self.0.extend(n.to_le_bytes());
    }

    pub fn i32(&mut self, n: i32) {
        self.0.extend(n.to_le_bytes());
    }

    pub fn i64(&mut self, n: i64) {
        self.0.extend(n.to_le_bytes());
    }

    pub fn string(&mut self, text: impl AsRef<[u8]>) {
        self.u32(text.as_ref().len() as u32);
        self.0.extend_from_slice(text.as_ref());
    }

    pub fn frame(&mut self, fields: impl FnOnce(&mut Self)) {
        self.u32(0);
        let start = self.0.len();
        fields(self);
        let size = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&size.to_le_bytes());
    }

    pub fn list<T>(&mut self, items: &[T], mut item: impl FnMut(&T, &mut Self)) {
        self.u32(items.len() as u32);
        for each in items {
            item(each, self);
        }
    }
}
