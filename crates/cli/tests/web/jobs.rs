use crate::{HOSTILE, Web, between, support::Done};

#[test]
fn a_jobs_page_shows_its_ranks_and_its_latest_output_as_text() {
    let web = Web::start("--agent --work-dir work");
    let script = r#"seq 200000; printf '10%%\r\033[32m100%%\033[0m\n%s\n' "$0"; until [ -e go ]; do sleep 0.05; done; echo bye; exit 3"#;
    Done::of(web.site.command("run --detach --name g --env KEY=sesame -- sh -c").args([script, HOSTILE]), "").expect(0);
    let page = web.await_page("/group?group=g", "200000\n100%\n&#60;img");
    let output = between(&page, "<pre>", "</pre>")[0];
    assert!(output.lines().count() == 200 && !page.contains("<img src=x") && !page.contains("sesame"), "{page}");
    assert!(page.contains(">Running<") && page.contains("<dd>sh -c &#39;seq 200000"), "{page}");
    assert!(web.page("/metrics").contains("stook_jobs{state=\"running\"} 1"));

    web.site.write("go", "");
    let page = web.await_page("/group?group=g", ">Failed<");
    assert!(page.contains("exited with 3") && page.contains("Last lines of rank 0"), "{page}");
    assert!(between(&page, "<pre>", "</pre>").iter().all(|text| text.ends_with("bye")), "{page}");
    let metrics = web.page("/metrics");
    for line in
        ["jobs_ended_total{outcome=\"failed\"} 1", "setbacks_total{outcome=\"failed\"} 1", "{state=\"ready\"} 1"]
    {
        assert!(metrics.contains(line), "{line}");
    }
}
