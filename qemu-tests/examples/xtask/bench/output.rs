//! The form in which figures are printed.

pub fn row(name: &str, value: f64, unit: &str) {
    println!("{name}\t{}\t{unit}", (value * 100.0).round() / 100.0);
}
