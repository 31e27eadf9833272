//! Intervals that hold however often they are looked at, so that runs can go on until a verdict.
//!
//! To rule out that the pairs' log ratios centre at or below some value, a gambler bets on each lying
//! above it. If they are spread evenly about it, no way of betting is ever likely to gain much: by
//! Ville's inequality the chance of reaching `1 / risk` times the stake, at any time, is at most `risk`.
//! That needs no normal noise, and a wild run counts for no more than any other far one.

/// The gambler's stake is shared among these: the share of the wealth that is bet on each pair, and
/// the distance at which a pair wins or loses all of that.
const BETS: [(f64, f64); 5] = [(0.95, 0.01), (0.9, 0.08), (0.7, 0.2), (0.5, 0.4), (0.25, 0.5)];

fn is_ruled_out(values: impl Iterator<Item = f64>, centre: f64, risk: f64) -> bool {
    let mut wealth = [1.0 / BETS.len() as f64; BETS.len()];
    for value in values {
        for (own, (share, distance)) in wealth.iter_mut().zip(BETS) {
            *own *= 1.0 + share * ((value - centre) / distance).clamp(-1.0, 1.0);
        }
        if wealth.iter().sum::<f64>() * risk >= 1.0 {
            return true;
        }
    }
    false
}

/// The greatest centre that is ruled out, if any is.
fn floor(values: impl Iterator<Item = f64> + Clone, risk: f64) -> Option<f64> {
    let mut low = values.clone().reduce(f64::min)? - 1.0;
    let mut high = values.clone().reduce(f64::max)?;
    if !is_ruled_out(values.clone(), low, risk) {
        return None;
    }
    for _ in 0..18 {
        let middle = f64::midpoint(low, high);
        *(if is_ruled_out(values.clone(), middle, risk) { &mut low } else { &mut high }) = middle;
    }
    Some(low)
}

/// The ends of the interval, had there been `more` further pairs like these.
pub fn bounds(log_ratios: &[f64], confidence: f64, more: u32) -> Option<[f64; 2]> {
    let values = log_ratios.iter().copied().cycle().take(log_ratios.len() + more as usize);
    let risk = (1.0 - confidence) / 2.0;
    let (low, high) = (floor(values.clone(), risk)?, -floor(values.map(|value| -value), risk)?);
    Some([low.min(high), low.max(high)])
}
