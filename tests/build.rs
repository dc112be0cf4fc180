//! Cuts the code out of the manual's pages, so that the tests compile the very text that is read.

use std::{env, fs, path::Path};

fn main() {
    let tutorial = page("tutorial.md");
    let [library, harness] = blocks(&tutorial, "rust");
    let [fix] = blocks(&tutorial, "diff");
    write("seats_faulty.rs", library);
    write("seats_fixed.rs", &patched(library, fix));
    write("harness.rs", &without_tests(harness));
    write("harness.txt", blocks::<1>(&tutorial, "text")[0]);

    let testing = page("testing.md");
    write("shop.rs", &without_tests(blocks::<1>(&testing, "rust")[0]));
    write("shop.txt", blocks::<1>(&testing, "text")[0]);
}

fn page(name: &str) -> String {
    println!("cargo::rerun-if-changed=../docs/{name}");
    fs::read_to_string(Path::new("../docs").join(name)).expect("the page exists")
}

fn blocks<'a, const N: usize>(page: &'a str, language: &str) -> [&'a str; N] {
    let fenced = page.split("```").skip(1).step_by(2);
    let blocks = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.collect::<Vec<_>>().try_into().expect("the page has as many blocks as its test uses")
}

fn patched(code: &str, diff: &str) -> String {
    let side = |left_out: char| -> String {
        let lines = diff.split_inclusive('\n').filter(|line| !line.starts_with(left_out));
        lines.map(|line| &line[1..]).collect()
    };
    assert!(code.contains(&side('+')), "the tutorial's fix does not fit its code");
    code.replace(&side('+'), &side('-'))
}

/// A page's test is meant to fail, so it becomes a function that a real test calls.
fn without_tests(code: &str) -> String {
    code.replace("#[test]\n", "")
}

fn write(name: &str, text: &str) {
    let folder = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&folder).join(name), text).expect("the build folder is writable");
}
