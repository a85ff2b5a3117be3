//! A map with typed keys and values.

use anyhow::{Result, ensure};
use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle};
use std::{marker::PhantomData, path::Path};

/// # Safety
/// The type has no padding, and any bytes are a valid value of it.
pub unsafe trait Plain: Copy {}

// SAFETY: it is an integer.
unsafe impl Plain for u32 {}
// SAFETY: it is an integer.
unsafe impl Plain for u64 {}

fn bytes<T: Plain>(value: &T) -> &[u8] {
    // SAFETY: each of its bytes is initialised.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}

fn value<T: Plain>(bytes: &[u8]) -> T {
    // SAFETY: the slice is checked to hold a T, and any bytes are one.
    unsafe { bytes[..size_of::<T>()].as_ptr().cast::<T>().read_unaligned() }
}

pub struct Table<K, V>(MapHandle, PhantomData<(K, V)>);

impl<K: Plain, V: Plain> Table<K, V> {
    pub(crate) fn new(map: MapHandle) -> Result<Self> {
        let sizes = (map.key_size() as usize, map.value_size() as usize);
        ensure!(sizes == (size_of::<K>(), size_of::<V>()), "the map {:?} has another layout", map.name());
        Ok(Self(map, PhantomData))
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::new(MapHandle::from_pinned_path(path)?)
    }

    /// The kernel's number for it.
    pub fn id(&self) -> Result<u32> {
        Ok(self.0.info()?.info.id)
    }

    pub fn capacity(&self) -> usize {
        self.0.max_entries() as usize
    }

    pub fn get(&self, key: &K) -> Result<Option<V>> {
        Ok(self.0.lookup(bytes(key), MapFlags::ANY)?.map(|found| value(&found)))
    }

    /// The value on each CPU.
    pub fn get_all(&self, key: &K) -> Result<Vec<V>> {
        Ok(self
            .0
            .lookup_percpu(bytes(key), MapFlags::ANY)?
            .iter()
            .flatten()
            .map(|found| value(found))
            .collect())
    }

    pub fn set(&self, key: &K, value: &V) -> Result<()> {
        Ok(self.0.update(bytes(key), bytes(value), MapFlags::ANY)?)
    }

    /// Returns whether it was there.
    pub fn remove(&self, key: &K) -> Result<bool> {
        match self.0.delete(bytes(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    pub fn entries(&self) -> Result<impl Iterator<Item = (K, V)>> {
        Ok(self
            .0
            .lookup_batch(4096, MapFlags::ANY, MapFlags::ANY)?
            .map(|(key, found)| (value(&key), value(&found))))
    }
}
