//! Sums of symbols in GF(2^16). Each pair of bytes is one element, so a short symbol is a long one that ends in zeroes.
//!
//! The library's own block code would hold data back until a block is full, and would have to know beforehand how
//! many cells are spare. So only its arithmetic is used.

use reed_solomon_simd::engine::{DefaultEngine, Engine, GF_MODULUS, tables};
use std::sync::LazyLock;

/// 32 elements as the library wants them: the low bytes, then the high ones.
type Chunk = [u8; 64];

static ENGINE: LazyLock<DefaultEngine> = LazyLock::new(DefaultEngine::new);

/// An element other than zero, by its logarithm.
#[derive(Clone, Copy)]
pub struct Factor(u16);

impl Factor {
    /// In a repair of this row, each symbol counts this many times as much as the one after it.
    pub fn of_row(row: u8) -> Self {
        Self(251 * u16::from(row))
    }

    pub fn of(element: u16) -> Option<Self> {
        (element != 0).then(|| Self(tables::get_exp_log().log[usize::from(element)]))
    }

    pub fn element(self) -> u16 {
        tables::get_exp_log().exp[usize::from(self.0)]
    }

    pub fn power(self, exponent: u64) -> Self {
        Self((u64::from(self.0) * exponent % u64::from(GF_MODULUS)) as u16)
    }

    pub fn inverse(self) -> Self {
        self.power(u64::from(GF_MODULUS) - 1)
    }

    pub fn times(self, element: u16) -> u16 {
        let table = tables::get_exp_log();
        tables::mul(element, self.0, &table.exp, &table.log)
    }
}

#[derive(Clone, Default)]
pub struct Sum(Vec<Chunk>);

fn add_pairs(chunk: &mut Chunk, bytes: &Chunk) {
    let (low, high) = chunk.split_at_mut(32);
    for ((low, high), pair) in low.iter_mut().zip(high).zip(bytes.as_chunks().0) {
        let element = u16::from_le_bytes(*pair);
        (*low, *high) = (*low ^ element as u8, *high ^ (element >> 8) as u8);
    }
}

impl Sum {
    /// One that never allocates for symbols up to this length. It also builds the library's tables.
    pub fn with_room(bytes: usize) -> Self {
        LazyLock::force(&ENGINE);
        Self(vec![[1; 64]; bytes.div_ceil(64)])
    }

    fn grow(&mut self, chunks: usize) {
        self.0.resize(chunks.max(self.0.len()), [0; 64]);
    }

    pub fn scale(&mut self, factor: Factor) {
        ENGINE.mul(&mut self.0, factor.0);
    }

    pub fn add_bytes(&mut self, bytes: &[u8]) {
        self.grow(bytes.len().div_ceil(64));
        let (whole, rest) = bytes.as_chunks();
        self.0.iter_mut().zip(whole).for_each(|(chunk, bytes)| add_pairs(chunk, bytes));
        if !rest.is_empty() {
            let mut last = [0; 64];
            last[..rest.len()].copy_from_slice(rest);
            add_pairs(&mut self.0[whole.len()], &last);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.grow(other.0.len());
        self.0
            .as_flattened_mut()
            .iter_mut()
            .zip(other.0.as_flattened())
            .for_each(|(own, other)| *own ^= other);
    }

    /// Becomes the repair of this row for these symbols, oldest first.
    pub fn combine<'a>(&mut self, symbols: impl Iterator<Item = &'a [u8]>, row: u8) {
        self.0.clear();
        for symbol in symbols {
            self.scale(Factor::of_row(row));
            self.add_bytes(symbol);
        }
    }

    pub fn length(&self) -> usize {
        64 * self.0.len()
    }

    /// Fills all of `out`, whose length is even.
    pub fn write(&self, out: &mut [u8]) {
        out.fill(0);
        for (piece, chunk) in out.chunks_mut(64).zip(&self.0) {
            for ((pair, low), high) in piece.as_chunks_mut().0.iter_mut().zip(&chunk[..32]).zip(&chunk[32..])
            {
                *pair = [*low, *high];
            }
        }
    }
}
