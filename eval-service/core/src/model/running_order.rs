//! The seeded order in which cells run, as the plan format prescribes it.

/// The indexes of the cells in running order. `conditions` gives each cell's condition index.
pub(super) fn compute_running_order(
    conditions: &[usize],
    seed: i64,
    interleave: bool,
) -> Vec<usize> {
    // The cast takes the seed modulo 2^32.
    let mut generator = Mulberry32(seed as u32);
    let order = shuffle_indexes(conditions.len(), &mut generator);
    if interleave && order.len() > 1 {
        interleave_conditions(&order, conditions, &mut generator)
    } else {
        order
    }
}

/// A Fisher-Yates shuffle of `0..count`.
fn shuffle_indexes(count: usize, generator: &mut Mulberry32) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    for index in (1..count).rev() {
        order.swap(index, generator.next_below(index + 1));
    }
    order
}

/// Repeatedly draws a remaining cell whose condition differs from the previous cell's. When there
/// is none, it takes the first remaining cell.
fn interleave_conditions(
    order: &[usize],
    conditions: &[usize],
    generator: &mut Mulberry32,
) -> Vec<usize> {
    let mut remaining = RemainingCells::new(order.iter().map(|cell| conditions[*cell]));
    let mut previous_condition = None;
    let mut interleaved = Vec::with_capacity(order.len());
    for _ in order {
        let index = match remaining.count_cells(RemainingCells::ROOT, previous_condition) {
            0 => remaining.find_nth(0, None),
            candidate_count => {
                remaining.find_nth(generator.next_below(candidate_count), previous_condition)
            }
        };
        previous_condition = remaining.remove_cell(index);
        interleaved.push(order[index]);
    }
    interleaved
}

/// The pseudo-random generator that the plan format prescribes.
struct Mulberry32(u32);

impl Mulberry32 {
    fn next_u32(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(0x6D2B_79F5);
        let mixed = (self.0 ^ (self.0 >> 15)).wrapping_mul(self.0 | 1);
        let mixed = mixed ^ mixed.wrapping_add((mixed ^ (mixed >> 7)).wrapping_mul(mixed | 61));
        mixed ^ (mixed >> 14)
    }

    /// A value in `0..bound`.
    fn next_below(&mut self, bound: usize) -> usize {
        ((u64::from(self.next_u32()) * bound as u64) >> 32) as usize
    }
}

/// The cells not yet drawn, indexed by a binary tree of counts so that a draw takes logarithmic
/// time. Each leaf covers one block of cells.
struct RemainingCells {
    /// Each cell's condition index, or `None` once it has been drawn.
    conditions: Vec<Option<usize>>,
    leaf_count: usize,
    /// One row for each node: a count per condition, then their sum.
    counts: Vec<u32>,
    row_length: usize,
}

impl RemainingCells {
    /// The children of node `n` are `2n` and `2n + 1`.
    const ROOT: usize = 1;
    const BLOCK_SIZE: usize = 32;

    fn new(conditions: impl Iterator<Item = usize>) -> Self {
        let conditions: Vec<Option<usize>> = conditions.map(Some).collect();
        let condition_count = conditions.iter().flatten().max().map_or(0, |last| last + 1);
        let leaf_count = conditions
            .len()
            .div_ceil(Self::BLOCK_SIZE)
            .next_power_of_two();
        let row_length = condition_count + 1;

        let mut remaining = Self {
            conditions,
            leaf_count,
            counts: vec![0; 2 * leaf_count * row_length],
            row_length,
        };
        for index in 0..remaining.conditions.len() {
            remaining.adjust_counts(index, 1);
        }
        remaining
    }

    /// How many remaining cells below `node` are not of the `excluded` condition.
    fn count_cells(&self, node: usize, excluded: Option<usize>) -> usize {
        let row = &self.counts[node * self.row_length..][..self.row_length];
        let excluded_count = excluded.map_or(0, |condition| row[condition]);
        (row[self.row_length - 1] - excluded_count) as usize
    }

    /// The index of the remaining cell at `rank` among those not of the `excluded` condition.
    fn find_nth(&self, mut rank: usize, excluded: Option<usize>) -> usize {
        let mut node = Self::ROOT;
        while node < self.leaf_count {
            let left_count = self.count_cells(2 * node, excluded);
            node *= 2;
            if rank >= left_count {
                node += 1;
                rank -= left_count;
            }
        }

        let block_start = (node - self.leaf_count) * Self::BLOCK_SIZE;
        (block_start..self.conditions.len())
            .filter(|index| {
                self.conditions[*index].is_some() && self.conditions[*index] != excluded
            })
            .nth(rank)
            .expect("the leaf's count is greater than the rank")
    }

    /// Returns the cell's condition index.
    fn remove_cell(&mut self, index: usize) -> Option<usize> {
        self.adjust_counts(index, -1);
        self.conditions[index].take()
    }

    fn adjust_counts(&mut self, index: usize, delta: i32) {
        let Some(condition) = self.conditions[index] else {
            return;
        };
        let mut node = self.leaf_count + index / Self::BLOCK_SIZE;
        while node >= Self::ROOT {
            for column in [condition, self.row_length - 1] {
                let count = &mut self.counts[node * self.row_length + column];
                *count = count.wrapping_add_signed(delta);
            }
            node /= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// The same algorithm in quadratic time, without the tree.
    fn interleave_with_list(
        order: &[usize],
        conditions: &[usize],
        generator: &mut Mulberry32,
    ) -> Vec<usize> {
        let mut remaining = order.to_vec();
        let mut interleaved: Vec<usize> = Vec::new();
        while !remaining.is_empty() {
            let previous_condition = interleaved.last().map(|cell| conditions[*cell]);
            let candidates: Vec<usize> = (0..remaining.len())
                .filter(|index| Some(conditions[remaining[*index]]) != previous_condition)
                .collect();
            let index = match candidates.len() {
                0 => 0,
                candidate_count => candidates[generator.next_below(candidate_count)],
            };
            interleaved.push(remaining.remove(index));
        }
        interleaved
    }

    #[test]
    fn generator_matches_reference_values() {
        let mut generator = Mulberry32(42);
        let values = [(); 3].map(|()| generator.next_u32());
        assert_eq!(values, [2581720956, 1925393290, 3661312704]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 64,
            ..ProptestConfig::default()
        })]

        #[test]
        fn tree_draws_the_same_order_as_a_list(
            cell_count in 2usize..400,
            condition_count in 1usize..5,
            seed: u32,
        ) {
            let conditions: Vec<usize> =
                (0..cell_count).map(|cell| cell / 3 % condition_count).collect();
            let order = shuffle_indexes(cell_count, &mut Mulberry32(seed));

            let actual = interleave_conditions(&order, &conditions, &mut Mulberry32(!seed));
            let expected = interleave_with_list(&order, &conditions, &mut Mulberry32(!seed));
            prop_assert_eq!(actual, expected);
        }
    }
}
