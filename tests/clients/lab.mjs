// Drives Chromium through the lab, from a sign-in link to a closed run. Every page is checked for console
// errors, injected markup, horizontal overflow and serious axe findings. With a directory, it saves screenshots.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";

const [executablePath, signInUrl, injectionPayload, screenshotDirectory] = process.argv.slice(2);
const offlineFlags = [
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--no-proxy-server",
];
const browser = await chromium.launch({ executablePath, args: offlineFlags });
const context = await browser.newContext({ locale: "en-US" });
const page = await context.newPage();
const errors = [];
let expectedRefusalCount = 0;
page.on("console", (message) => {
  if (message.type() !== "error") return;
  if (message.text().includes("status of 4") && expectedRefusalCount > 0) {
    expectedRefusalCount--;
  } else {
    errors.push(message.text());
  }
});
page.on("pageerror", (error) => errors.push(error.message));
page.on("dialog", (dialog) =>
  dialog.type() === "confirm" ? dialog.accept() : errors.push("an injected script opened a dialog"),
);
context.on("request", (request) => {
  const url = request.url();
  const isLocal = url.startsWith(new URL(signInUrl).origin) || url.startsWith("file:");
  if (!isLocal) errors.push(`request to another origin: ${url}`);
});

const getField = (name) => page.locator(`[name=${name}]`).first();
const waitForText = (text) => page.getByText(text).first().waitFor();
const waitForLoad = (action) => Promise.all([page.waitForEvent("load"), action()]);
const clickButton = (name) => waitForLoad(() => page.getByRole("button", { name, exact: true }).click());
const clickLink = (name) => waitForLoad(() => page.getByRole("link", { name, exact: true }).first().click());

async function checkPage(name) {
  assert.equal(await page.locator("#injected").count(), 0, name);
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate("axe.run()");
  const seriousViolations = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  errors.push(
    ...seriousViolations.map(({ id, nodes }) => `${name}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`),
  );
  if (await page.evaluate("document.documentElement.scrollWidth > innerWidth")) errors.push(`${name} is too wide`);
  if (screenshotDirectory) await page.screenshot({ path: `${screenshotDirectory}/${name}.png`, fullPage: true });
}

/** Checks the page in English with the light theme, then in Chinese with the dark theme on a narrow viewport. */
async function checkPageVariants(name) {
  await checkPage(name);
  await page.setViewportSize({ width: 390, height: 800 });
  await clickButton("中文");
  await page.getByRole("button", { name: "主题" }).click();
  await checkPage(`${name}-zh`);
  await page.getByRole("button", { name: "主题" }).click();
  await clickButton("English");
  await page.setViewportSize({ width: 1280, height: 720 });
}

async function expectRefusal(buttonName, reason) {
  expectedRefusalCount++;
  await page.getByRole("button", { name: buttonName, exact: true }).click();
  await page.getByRole("alert").filter({ hasText: reason }).waitFor();
}

await page.goto(new URL("/lab/sign-in", signInUrl).href);
await checkPageVariants("sign-in");
await page.goto(signInUrl);
await waitForText("No experiments yet");
await checkPageVariants("empty");

await clickLink("New experiment");
await checkPageVariants("new");
for (const name of ["name", "question", "expectation", "answered_when"]) await getField(name).fill(injectionPayload);
await expectRefusal("Save draft", "nothing to run");
for (const label of ["Plays: careful", "Plays: hasty", "Judges: referee"]) await page.getByLabel(label).check();
await clickButton("Save draft");
await waitForText("Pending approval");
assert.ok((await page.getByRole("heading", { level: 1 }).textContent()).startsWith(injectionPayload));
await getField("reps").fill("0");
await expectRefusal("Save numbers", "reps");
await getField("reps").fill("2");
await clickButton("Save numbers");
assert.equal(await page.locator(".figures dd").first().textContent(), "32");
await checkPageVariants("design");

await getField("concurrency").fill("1");
await clickButton("Approve and start");
await page.locator("#grid .dot.waiting[href]").first().waitFor();
await checkPage("running");
await clickButton("Cancel run");
await waitForText("Cancelled");
await clickButton("Resume");
await page.locator("#head .judging").waitFor({ timeout: 120_000 });
assert.equal(await page.locator("#grid .dot.solved[href]").count(), 16);
await checkPageVariants("run");
await getField("show").selectOption("missing");
await clickButton("Filter");
await waitForText("Nothing matches");
await waitForLoad(() => page.goBack());

await waitForLoad(() => page.locator("#grid .dot.solved[href]").first().click());
await getField("reason").fill(injectionPayload);
await clickButton("Retry");
await page.locator("#head .judging").waitFor();
await waitForText("Attempt 2");
await page.locator("#cell .dot.solved").waitFor();
await checkPageVariants("cell");
await clickLink("notes.txt");
assert.ok((await page.locator("pre").textContent()).includes(injectionPayload));
await checkPageVariants("file");
await clickLink("Answers");
await page.locator(".added").first().waitFor();
await checkPageVariants("answers");

await clickLink("Human review");
await checkPageVariants("review");
assert.doesNotMatch(await page.locator("main").innerHTML(), /careful|hasty|JUDGE-SAYS/);
const ticket = await getField("ticket").inputValue();
await page.keyboard.press("p");
await page.keyboard.type(injectionPayload);
await page.keyboard.press("Enter");
await page.keyboard.press("p");
await page.keyboard.type("Read it");
await waitForLoad(() => page.keyboard.press("Enter"));
await waitForText("JUDGE-SAYS");
assert.notEqual(await getField("ticket").inputValue(), ticket);
await checkPage("graded");

console.log("analyse");
for await (const _ of createInterface({ input: process.stdin })) break;
await page.locator("[value=flagged]").check();
await expectRefusal("Close the run", "needs a reason");
await getField("reason").fill(injectionPayload);
await clickButton("Close the run");
await waitForText("careful is ahead of hasty");
await waitForText("NEWER");
assert.equal(await page.getByText("OLDER").count(), 0);
await page.getByText("first.md").click();
await waitForText("OLDER");
await checkPageVariants("results");

const [reportDownload] = await Promise.all([
  page.waitForEvent("download"),
  page.getByText("Download as one page").click(),
]);
await reportDownload.saveAs("report.html");
const [bundleDownload] = await Promise.all([
  page.waitForEvent("download"),
  page.getByText("Download the bundle").click(),
]);
assert.ok(readFileSync(await bundleDownload.path()).includes("report/summary.md"));
await clickLink("dsh-eval Lab");
await page.locator("#finished").waitFor();
await checkPageVariants("list");
await waitForLoad(() => page.locator("#finished a").click());
await clickButton("Archive");
await page.goto(new URL(`/?q=${encodeURIComponent("<IMG")}`, signInUrl).href);
await page.locator("#archived").waitFor();
await clickButton("Sign out");
expectedRefusalCount++;
await page.goto(signInUrl);
await waitForText("the link has been used");

await page.goto(`file://${process.cwd()}/report.html`);
await waitForText("careful is ahead of hasty");
await checkPage("report");
await browser.close();
assert.deepEqual(errors, []);
