// The address holds the whole view. Links, buttons and the back button all come here, and ask Python to show one.
// One request runs at a time. Of those made meanwhile, only the last is sent.
let running = null;
let waiting = null;
let touched = null; // what the visitor last clicked or typed in
const lastViews = {};

function send(request) {
    running = request;
    document.body.classList.add("busy");
    trigger("click", request);
}

function remember(address, replace) {
    if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
    if (parent !== window) parent.postMessage({ hash: address }, "https://huggingface.co"); // a Space is a frame
}

window.unweave = {
    // With `merge`, what is in the boxes now replaces what the address says of them.
    go(address, options = {}) {
        if (options.within && !touched?.closest(options.within)) return; // Gradio also reports changes that we made
        const request = { address, ...options };
        if (running) waiting = request;
        else send(request);
    },
    done(address) {
        const finished = running;
        running = null;
        if (waiting) {
            send(waiting);
            waiting = null;
            return;
        }
        document.body.classList.remove("busy");
        const tab = new URLSearchParams(address.slice(1)).get("tab");
        lastViews[tab] = address;
        remember(address, finished.replace);
        if (finished.reveal) setTimeout(() => reveal(document.getElementById(`${tab}-view`), finished.reveal), 50);
    },
    opened(tab) {
        if (!touched?.closest(".tab-wrapper")) return;
        if (lastViews[tab] && !running) remember(lastViews[tab]);
        else this.go(lastViews[tab] ?? `#tab=${tab}`, { merge: true });
    },
};

function reveal(view, part) {
    const target = view?.querySelector(`[data-part="${part}"]`) ?? view;
    const top = target?.getBoundingClientRect().top;
    if (top < 0 || top > innerHeight * 0.6) target.scrollIntoView({ block: "start" });
}

document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#tab="]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const stays = "stays" in link.dataset;
    unweave.go(link.getAttribute("href"), { merge: stays, reveal: link.dataset.reveal ?? (stays ? null : "top") });
});
for (const kind of ["click", "keydown", "input"]) addEventListener(kind, (event) => (touched = event.target), true);
addEventListener("popstate", () => {
    touched = null;
    unweave.go(location.hash, { replace: true });
});
