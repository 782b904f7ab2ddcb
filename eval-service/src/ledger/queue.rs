//! The order of human review: a pseudorandom permutation of a run's cells with random access.

use sha2::{Digest, Sha256};

const FEISTEL_ROUNDS: u8 = 4;

/// Returns the index of the cell at `position` in the queue, which must be below `cell_count`.
///
/// A Feistel network keyed by `run_id` permutes a power-of-two range. It is applied repeatedly
/// until the result is below `cell_count` (cycle walking).
pub fn get_cell_index(run_id: &str, cell_count: u32, position: u32) -> u32 {
    let half_bits = cell_count.max(2).next_power_of_two().ilog2().div_ceil(2);
    let half_mask = (1 << half_bits) - 1;

    let mut index = position;
    loop {
        let mut left = index >> half_bits;
        let mut right = index & half_mask;
        for round in 0..FEISTEL_ROUNDS {
            let mixed = left ^ (hash_half(run_id, round, right) & half_mask);
            left = right;
            right = mixed;
        }

        index = left << half_bits | right;
        if index < cell_count {
            return index;
        }
    }
}

/// The round function of the Feistel network.
fn hash_half(run_id: &str, round: u8, half: u32) -> u32 {
    let hash = Sha256::new()
        .chain_update(run_id)
        .chain_update([round])
        .chain_update(half.to_le_bytes())
        .finalize();
    u32::from_le_bytes([hash[0], hash[1], hash[2], hash[3]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_is_a_permutation_of_the_cells() {
        for cell_count in [1, 2, 3, 16, 17, 96, 1000] {
            let mut indexes: Vec<u32> = (0..cell_count)
                .map(|position| get_cell_index("run", cell_count, position))
                .collect();
            assert!(cell_count < 16 || !indexes.is_sorted());

            indexes.sort_unstable();
            assert!(indexes.into_iter().eq(0..cell_count));
        }
    }
}
