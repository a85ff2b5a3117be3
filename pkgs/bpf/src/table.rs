//! A map with typed keys and values.

use anyhow::{Result, ensure};
use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle, libbpf_sys};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{marker::PhantomData, net::IpAddr, path::Path};

/// # Safety
/// The type has no padding, and any bytes are a valid value of it.
pub unsafe trait Plain: Copy {}

// SAFETY: it is an integer.
unsafe impl Plain for u32 {}
// SAFETY: it is an integer.
unsafe impl Plain for u64 {}

/// Includes what the build script has generated from the crate's C, as `skeleton` and `types`.
/// The types that are named can be a table's keys and values.
#[macro_export]
macro_rules! skeleton {
    ($($kind:ident),*) => {
        #[allow(unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
        pub(crate) mod skeleton {
            include!(concat!(env!("OUT_DIR"), "/skeleton.rs"));
            // They are made of integers, and generated types spell out their padding.
            $(unsafe impl $crate::Plain for types::$kind {})*
        }
        pub use skeleton::types;
    };
}

pub fn bytes<T: Plain>(value: &T) -> &[u8] {
    // SAFETY: each of its bytes is initialised.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}

pub fn value<T: Plain>(bytes: &[u8]) -> T {
    // SAFETY: the slice is checked to hold a T, and any bytes are one.
    unsafe { bytes[..size_of::<T>()].as_ptr().cast::<T>().read_unaligned() }
}

pub struct Table<K, V>(MapHandle, PhantomData<(K, V)>);

impl<K, V> AsFd for Table<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<K: Plain, V: Plain> Table<K, V> {
    pub fn new(map: MapHandle) -> Result<Self> {
        let sizes = (map.key_size() as usize, map.value_size() as usize);
        ensure!(sizes == (size_of::<K>(), size_of::<V>()), "the map {:?} has another layout", map.name());
        Ok(Self(map, PhantomData))
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::new(MapHandle::from_pinned_path(path)?)
    }

    /// Pins it, unless it came from that pin.
    pub fn keep(&mut self, path: &Path) -> Result<()> {
        if !path.exists() {
            self.0.pin(path)?;
        }
        Ok(())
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

    pub fn keys(&self) -> Vec<K> {
        self.0.keys().map(|key| value(&key)).collect()
    }

    pub fn entries(&self) -> Result<impl Iterator<Item = (K, V)>> {
        let mut all = Vec::new();
        walk(&self.0, |key, found| all.push((value(key), value(found))))?;
        Ok(all.into_iter())
    }
}

/// Visits each entry. libbpf-rs takes a short batch for the last, but a hash table may give one anywhere.
pub fn walk(map: &MapHandle, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
    const BATCH: usize = 4096;
    ensure!(!map.map_type().is_percpu(), "the map {:?} has a value for each CPU", map.name());
    let (key_size, value_size) = (map.key_size() as usize, map.value_size() as usize);
    let (mut keys, mut values) = (vec![0_u8; BATCH * key_size], vec![0_u8; BATCH * value_size]);
    let (mut place, mut from) = (vec![0_u8; key_size.max(4)], std::ptr::null_mut());
    loop {
        let (fd, next, mut count) = (map.as_fd().as_raw_fd(), place.as_mut_ptr().cast(), BATCH as u32);
        // SAFETY: the buffers hold `count` keys and values, and `place` holds a key or a bucket's number.
        let result = unsafe {
            libbpf_sys::bpf_map_lookup_batch(
                fd,
                from,
                next,
                keys.as_mut_ptr().cast(),
                values.as_mut_ptr().cast(),
                &mut count,
                std::ptr::null(),
            )
        };
        ensure!(result == 0 || result == -libc::ENOENT, std::io::Error::from_raw_os_error(-result));
        keys.chunks(key_size)
            .zip(values.chunks(value_size))
            .take(count as usize)
            .for_each(|(key, value)| visit(key, value));
        if result != 0 {
            return Ok(());
        }
        from = next;
    }
}

/// An address as the programs hold it. IPv4 has the first word.
pub fn words(address: IpAddr) -> [u32; 4] {
    let bits = match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    };
    [96, 64, 32, 0].map(|shift| ((bits >> shift) as u32).to_be())
}
