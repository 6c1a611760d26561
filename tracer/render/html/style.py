"""The start of both HTML reports, a run's and a diff's. Its policy lets the page load nothing and run nothing."""

HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
:root { color-scheme: light dark; --rule: #8884; --wash: #8881; --dim: light-dark(#59636e, #9198a1);
  --blue: light-dark(#0a66c2, #79c0ff); --purple: light-dark(#8250df, #d2a8ff);
  --mono: 13px/1.7 ui-monospace, "DejaVu Sans Mono", monospace }
body { font: 15px/1.5 system-ui, sans-serif }
body.run { margin: 0; display: grid; grid-template-columns: 19rem minmax(0, 1fr) }
body.diff { max-width: 110rem; margin: 2rem auto; padding: 0 1.5rem }
nav { position: sticky; top: 0; height: 100vh; box-sizing: border-box; overflow: auto; padding: 1.5rem 1rem;
  background: var(--wash); border-right: 1px solid var(--rule); font-size: 13px }
nav a { display: block; color: inherit; white-space: nowrap; overflow: hidden; text-overflow: ellipsis }
nav h2 { margin: 1rem 0 .3rem } nav h2:first-child { margin-top: 0 }
main { padding: 1.5rem 2rem 4rem }
@media (max-width: 60rem), print {
  body.run { display: block } nav { position: static; height: auto; max-height: 40vh } }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.05rem; margin: 1.8rem 0 .5rem } p { margin: .2rem 0 }
a { color: var(--blue); text-decoration: none } a:hover { text-decoration: underline }
code, pre, table, #tree { font: var(--mono) }
pre { margin: .1rem 0; white-space: pre-wrap; overflow-wrap: anywhere }
.verdict { margin: 1rem 0; padding: .7rem 1rem; border-left: 4px solid var(--blue); background: var(--wash) }
table { border-collapse: collapse } .run table { display: block; overflow-x: auto; margin: .5rem 0 }
th { color: var(--dim); font-weight: 400 }
.run :is(th, td) { padding: 0 1.5rem 0 0; text-align: left; white-space: nowrap }
.run .number { text-align: right }
.bar { width: 22rem; min-width: 6rem }
.bar div { height: .8rem; min-width: 1px; border-radius: 2px; background: var(--blue) }
#tree { position: relative } #tree.elapsed { padding-left: 9ch } #tree.clock { padding-left: 14ch }
#tree time { position: absolute; left: 0; color: var(--dim); white-space: pre }
#tree details > :not(summary) { margin-left: 2ch } #tree details.part > * { margin-left: 0 }
#tree summary, #tree p { margin: 0; padding-left: 2ch; white-space: pre-wrap; overflow-wrap: anywhere }
#tree summary { list-style: none } #tree summary:hover { background: var(--wash) }
#tree summary::before { content: "▸"; display: inline-block; width: 2ch; margin-left: -2ch; color: var(--dim) }
#tree [open] > summary::before { content: "▾" }
#tree pre { padding-left: 2ch } #tree .ir { padding: .4rem .6rem; border: 1px solid var(--rule); border-radius: 4px }
#tree :target { outline: 2px solid var(--blue) }
ins, del { display: block; text-decoration: none } ins b, del b { font-weight: inherit; border-radius: 2px }
ins, .in { background: #2ea04322 } ins b, .in mark { background: #2ea04355; color: inherit }
del, .out { background: #f8514922 } del b, .out mark { background: #f8514955; color: inherit }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .6rem 1.5rem } dd { margin: 0 }
.diff details { border-top: 1px solid var(--rule); padding: .7rem 0 } summary { cursor: pointer }
.diff pre { white-space: pre; overflow-x: auto } .diff table { width: 100%; table-layout: fixed; margin: .1rem 0 }
.diff td { white-space: pre-wrap; overflow-wrap: anywhere; vertical-align: top; padding: 0 .5rem }
.diff th { padding: 0 .5rem; text-align: left; vertical-align: top }
.diff thead { position: sticky; top: 0; background: Canvas }
.diff .runs { margin: 1rem 0 } .diff .runs tr > :first-child { width: 7ch; padding-left: 0 }
.diff td + td { border-left: 1px solid var(--rule) }
mark { background: #ffd33d; color: #000; border-radius: 2px }
.highlighted, .part:has(.highlighted) > summary { background: #ffd33d26 }
.differs, .part:has(.differs) > summary { box-shadow: -3px 0 var(--purple) }
.bold, dt, .diff summary { font-weight: 600 } .dim { color: var(--dim) } .blue, .cyan { color: var(--blue) }
.magenta { color: var(--purple) }
.red { color: light-dark(#c4232b, #ff7b72) } .green { color: light-dark(#1a7f37, #56d364) }
.yellow { color: light-dark(#8a6100, #e3b341) }
</style>"""
