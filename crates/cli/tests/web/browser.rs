use serde_json::json;

use crate::{
    HOSTILE, Web,
    chromium::{Browser, DOWN, ENTER, RIGHT, TAB},
};

#[test]
fn names_that_hold_html_stay_text_and_their_links_work() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::secured();
    let (resources, labels) = (json!({"GPU": 1, HOSTILE: 1}), json!({ HOSTILE: HOSTILE }));
    web.report(
        json!([{"name": HOSTILE, "type": HOSTILE, "address": HOSTILE, "resources": resources, "labels": labels}]),
    );
    let group = HOSTILE.replace('/', "");
    web.create(json!({"name": group, "namespace": group, "labels": labels, "within": HOSTILE, "bundles": [resources]}));
    web.create(json!({"name": group, "bundles": [resources]}));
    web.await_page("/queue", "pg-2");
    // The token goes in as the password, and the browser keeps it for the links that follow.
    browser.go(&web.origin.replace("//", &format!("//any:{}@", web.token("viewer"))));

    let name = json!(HOSTILE);
    let is_text = format!("$('main').innerText.includes({name}) && !$('main img') && !$('[onerror]') && !$('#fault')");
    for (link, arrival) in [
        ("a.tile", format!("document.title === {name} + ' · stook'")),
        ("#facts a", "$('a.tile') && $('select[name=by]').selectedIndex === 1".into()),
        ("nav a[href=queue]", "$('.reasons') !== null".into()),
        (".chips a", "location.search === '?group=pg-1'".into()),
        ("#history .heading a", "$('.events') && location.pathname === '/history'".into()),
        ("nav a[href=groups]", "$('#pg-2') !== null".into()),
    ] {
        assert_eq!(browser.eval(&is_text), true, "before {link}");
        browser.eval(&format!("$({link:?}).click()"));
        browser.await_true(&arrival);
    }
    // The same holds for what the script patches in.
    let id = web.create(json!({"name": format!("late {group}"), "bundles": [resources]}));
    let group = json!(group);
    browser.await_true(&format!("$('#{id} a')?.textContent === 'late ' + {group} && {is_text}"));
    assert_eq!(browser.complaints(), json!([]));
    assert_eq!(
        browser.eval("performance.getEntriesByType('resource').every((e) => new URL(e.name).host === location.host)"),
        true
    );

    web.site.ok("access remove viewer --access-dir access");
    browser.await_true("$('#stale').innerText.length > 0");
}

#[test]
fn it_works_by_keyboard_and_updates_live() {
    let Some(browser) = Browser::open() else { return };
    let mut web = Web::start("");
    web.report(json!([{"name": "gpu", "count": 30, "resources": {"GPU": 2}}]));
    browser.go(&web.origin);

    let brightness = |property: &str| {
        let colour = format!("getComputedStyle(document.body).{property}.match(/\\d+/g)");
        browser.eval(&format!("{colour}.reduce((sum, part) => sum + +part, 0)")).as_u64().unwrap() / 3
    };
    browser.prefer("light");
    assert!(brightness("backgroundColor") > 220 && brightness("color") < 60);
    browser.prefer("dark");
    assert!(brightness("backgroundColor") < 60 && brightness("color") > 220);

    browser.press(&format!("{TAB}{ENTER}"));
    assert_eq!(browser.eval("focus.id"), "main", "the first stop skips the header");
    browser.press("2");
    browser.await_true("$('nav [aria-current]')?.innerText === 'Nodes' && $('#map').innerText.includes('gpu-29')");
    browser.press(&format!("/gpu-1{ENTER}"));
    browser.await_true("document.querySelectorAll('.tile').length === 11");
    browser.press(&format!("/half-typed{TAB}{TAB}{TAB}{TAB}{RIGHT}"));
    assert_eq!(browser.eval("focus.innerText.trim()"), "gpu-10");

    // An update moves neither the focus nor the half-typed search.
    web.create(json!({"name": "all", "bundles": [{"resources": {"GPU": 1}, "count": 60}]}));
    browser.await_true("document.querySelectorAll('.tile .reserved').length === 22");
    assert_eq!(browser.eval("[focus.innerText.trim(), $('[name=q]').value]"), json!(["gpu-10", "half-typed"]));
    browser.eval("void (window.above = focus.getBoundingClientRect())");
    browser.press(DOWN);
    assert_eq!(
        browser.eval("focus.getBoundingClientRect().y > above.y && focus.getBoundingClientRect().x === above.x"),
        true
    );
    browser.press(ENTER);
    browser.await_true("location.pathname === '/node' && $('#bundles').innerText.includes('all')");

    browser.eval("$('#live').focus()");
    browser.press(ENTER);
    web.site.ok("group remove all");
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(browser.eval("[$('#live').innerText, $('#bundles a').innerText]"), json!(["Paused", "all"]));
    browser.press(ENTER);
    browser.await_true("$('#bundles').innerText.includes('Nothing is reserved')");
    assert_eq!(browser.complaints(), json!([]));
}
