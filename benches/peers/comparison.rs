//! Alternates between dsh-eval and a peer, so that drift in the machine's speed affects both.

use crate::measurement::compute_median;

const ROUND_COUNT: usize = 7;

/// One round's measurements, with one element for each label.
pub struct Round<const N: usize> {
    pub dsh_eval: [f64; N],
    pub peer: [f64; N],
}

/// Prints, for each label, both medians, and the median and the range of their ratio.
pub fn compare_in_rounds<const N: usize>(
    labels: [&str; N],
    mut run_round: impl FnMut() -> Round<N>,
) {
    let rounds: Vec<_> = (0..ROUND_COUNT).map(|_| run_round()).collect();
    for (index, label) in labels.into_iter().enumerate() {
        let dsh_eval_median = compute_median(rounds.iter().map(|round| round.dsh_eval[index]));
        let peer_median = compute_median(rounds.iter().map(|round| round.peer[index]));
        let mut ratios: Vec<_> = rounds
            .iter()
            .map(|round| round.dsh_eval[index] / round.peer[index])
            .collect();
        ratios.sort_by(f64::total_cmp);
        println!(
            "{label}: {dsh_eval_median:.1} against {peer_median:.1}; ratio {:.4} ({:.4} to {:.4})",
            ratios[ROUND_COUNT / 2],
            ratios[0],
            ratios[ROUND_COUNT - 1]
        );
    }
}
