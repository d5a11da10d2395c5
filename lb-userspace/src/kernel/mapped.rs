//! A BPF array, mapped into this process.

use std::{
    os::fd::{AsFd, AsRawFd},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use aya::maps::{Map, MapData, MapType};
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type::BPF_MAP_TYPE_ARRAY};
use bytemuck::NoUninit;
use lb_common::word::{Line, Lines, Word};
use memmap2::{MmapOptions, MmapRaw};

pub struct Mapped {
    map: MapData,
    memory: MmapRaw,
}

impl Mapped {
    fn new(map: MapData) -> Result<Self> {
        let info = map.info()?;
        let length = info.value_size().next_multiple_of(8) as usize * info.max_entries() as usize;
        let memory = MmapOptions::new().len(length).map_raw(map.fd().as_fd().as_raw_fd());
        Ok(Self { memory: memory.context("cannot map a BPF array")?, map })
    }

    /// Takes one of an object's arrays.
    pub fn take(object: &mut aya::Ebpf, name: &str) -> Result<Self> {
        match object.take_map(name) {
            Some(Map::Array(map)) => Self::new(map),
            _ => bail!("the BPF object has no array {name}"),
        }
    }

    /// Makes an array of `count` zeroed `T`s.
    pub fn create<T>(count: u32) -> Result<Self> {
        Self::of(size_of::<T>() as u32, count)
    }

    /// Makes an array with one entry of this many bytes.
    pub fn whole(size: u32) -> Result<Self> {
        Self::of(size, 1)
    }

    fn of(size: u32, count: u32) -> Result<Self> {
        let definition = aya_obj::Map::new_from_params(
            BPF_MAP_TYPE_ARRAY as u32,
            4,
            size,
            count,
            BPF_F_MMAPABLE,
        );
        let megabytes = (u64::from(size) * u64::from(count)) >> 20;
        Self::new(
            MapData::create(definition, "weir", None)
                .with_context(|| format!("cannot make a map of {megabytes} MiB"))?,
        )
    }

    /// Opens a pinned array of `T`s. aya would adopt whatever it found.
    pub fn open<T>(pin: &Path, count: Option<u32>) -> Result<Self> {
        let map =
            MapData::from_pin(pin).with_context(|| format!("cannot open {}", pin.display()))?;
        let info = map.info()?;
        let expected = info.map_type()? == MapType::Array
            && info.map_flags() == BPF_F_MMAPABLE
            && info.value_size() as usize == size_of::<T>()
            && count.is_none_or(|count| count == info.max_entries());
        ensure!(
            expected,
            "{} is not the map that Weir pins there; `weir detach` removes it",
            pin.display()
        );
        Self::new(map)
    }

    pub fn pin(&self, path: &Path) -> Result<()> {
        self.map.pin(path).with_context(|| format!("cannot pin {}", path.display()))
    }

    pub fn words(&self) -> &[Word] {
        // SAFETY: the mapping is aligned and lives as long as `self`, and words expect other writers.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }

    /// The words of the `T` at `index`.
    pub fn element<T>(&self, index: usize) -> &[Word] {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        &self.words()[index * size_of::<T>() / 8..][..size_of::<T>() / 8]
    }

    /// Writes `values` from `index` on. A reader sees each word change whole.
    pub fn write<T: NoUninit>(&self, index: usize, values: &[T]) {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        self.write_bytes(index * size_of::<T>() / 8, bytemuck::cast_slice(values));
    }

    /// Writes whole words of `bytes`, from the word at `first` on.
    pub fn write_bytes(&self, first: usize, bytes: &[u8]) {
        let (chunks, _) = bytes.as_chunks();
        for (word, chunk) in self.words()[first..][..chunks.len()].iter().zip(chunks) {
            word.set(u64::from_ne_bytes(*chunk));
        }
    }
}

impl Lines for Mapped {
    #[inline]
    fn line(&self, index: u32) -> Option<&Line> {
        self.words().as_chunks().0.get(index as usize)
    }
}
