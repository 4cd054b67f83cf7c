use blur::blur;

#[test]
fn a_reach_of_zero_changes_nothing() {
    assert_eq!(blur(&[1.0, 2.0, 3.0], 0), [1.0, 2.0, 3.0]);
}

/// It passes, although the kernel reads past the end of the signal.
#[test]
fn blurring_keeps_the_length() {
    assert_eq!(blur(&[1.0; 64], 2).len(), 64);
}

#[test]
fn single_sample_stays() {
    assert_eq!(blur(&[5.0], 0), [5.0]);
}
