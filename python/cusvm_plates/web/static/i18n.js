// The page's messages, as [English, Chinese] pairs. {} is the placeholder for a value.
import { state, updateState } from "./state.js";

const MESSAGES = {
  title: ["Plate reader", "车牌识别"],
  otherLanguage: ["中文", "English"],
  dropHint: ["Drop or paste photos of Chinese number plates here.", "把含有车牌的照片拖放或粘贴到这里。"],
  chooseFiles: ["Choose photos", "选择照片"],
  sample: ["Try a sample", "试用示例"],
  privacy: ["The server keeps no photo. This browser keeps your work until you clear it.", "服务器不保存任何照片。照片和更正保存在本浏览器中，直到您清除。"],

  // Storage
  clear: ["Clear all", "全部清除"],
  clearQuestion: ["Delete all photos and corrections from this browser? This cannot be undone.", "从本浏览器中删除全部照片和更正？此操作无法撤销。"],
  clearUnsaved: ["Photos with work that no download holds: {}", "修改尚未下载的照片：{}"],
  confirmClear: ["Delete", "删除"],
  storageError: ["This browser’s storage is full or blocked. Download your work before you close the tab.", "浏览器存储已满或被禁用，关闭标签页前请先下载。"],

  // Filters and progress
  allFilter: ["All ({})", "全部（{}）"],
  doubtfulFilter: ["Doubtful ({})", "存疑（{}）"],
  allEmpty: ["There are no photos in the list.", "列表中没有照片。"],
  doubtfulEmpty: ["No photo is doubtful.", "没有存疑的照片。"],
  done: ["Photos done: {}", "已处理照片：{}"],
  failures: ["{} failed", "{} 张失败"],
  setHint: ["Corrected and checked photos make the labelled set:", "已更正或已核对的照片组成标注集："],

  // Cards
  waiting: ["Not read yet.", "尚未识别。"],
  reading: ["Reading…", "正在识别…"],
  noPlate: ["No plate was found.", "未找到车牌。"],
  add: ["Add plate", "添加车牌"],
  checked: ["Checked", "已核对"],
  inSet: ["in the set", "已入标注集"],
  notInSet: ["not in the set", "未入标注集"],
  details: ["Details", "详情"],
  retry: ["Try again", "重试"],
  remove: ["Remove", "移除"],
  removed: ["Removed {}", "已移除 {}"],
  undo: ["Undo", "撤销"],

  // Plates
  plate: ["Plate (edit to correct; empty if it is none)", "车牌（可直接更正；不是车牌请清空）"],
  rectified: ["The straightened plate", "矫正后的车牌"],
  confidence: ["confidence", "置信度"],
  doubtful: ["doubtful", "存疑"],
  corrected: ["Corrected from {}", "已更正，原为 {}"],
  added: ["Added by you", "手动添加"],
  deleted: ["Not a plate; it was read as {}", "不是车牌，原识别为 {}"],
  blank: ["Type the missed plate.", "请输入漏检的车牌。"],
  unverified: ["Kept; its form is not verified yet.", "已保留，格式尚未校验。"],
  rejected: ["Not a valid plate. Example: 京A12345", "车牌格式不正确。示例：京A12345"],
  duplicate: ["This photo already has this plate.", "这张照片中已有此车牌。"],
  blue: ["blue", "蓝牌"],
  yellow: ["yellow", "黄牌"],
  green: ["green", "绿牌"],
  white: ["white", "白牌"],
  black: ["black", "黑牌"],

  // Viewer
  enlarge: ["Enlarge the photo", "放大查看照片"],
  photo: ["Photo", "照片"],
  zoomIn: ["Zoom in", "放大"],
  zoomOut: ["Zoom out", "缩小"],
  drawBox: ["Draw box", "框选位置"],
  redrawBox: ["Redraw box", "重新框选"],
  zoomHint: ["Zoom with the wheel, a pinch, or + and −. Move by dragging, or with the arrow keys.", "用滚轮、双指或 + 和 − 键缩放；拖动或用方向键移动。"],
  drawHint: ["Drag a box around the plate, or press Enter at two opposite corners. Arrow keys move, finely with Shift.", "拖动以框选车牌，或在两个对角处按回车键。方向键移动，按住 Shift 微调。"],
  loadingFullSize: ["Waiting for the server to send the full resolution…", "正在等待服务器返回原始分辨率…"],
  previewOnly: ["The full resolution could not be loaded.", "无法加载原始分辨率。"],

  // Pipeline stages
  candidates: ["Candidates: blue proposed, orange read, green accepted", "候选区域：蓝色为初选，橙色为已识别，绿色为已采纳"],
  character: ["The character's cut", "字符切分图"],
  hog: ["Its HOG features", "字符的 HOG 特征"],
  locate: ["locate", "定位"],
  verify: ["verify", "验证"],
  align: ["align", "对齐"],
  cut: ["cut", "切分"],
  read: ["read", "识别"],

  // Image errors
  notImage: ["This file is not an image, or it is damaged.", "此文件不是图片，或已损坏。"],
  emptyFile: ["This file is empty.", "此文件为空。"],
  tooLarge: ["This photo is too large. Make it smaller.", "照片过大，请缩小后再试。"],
  unreadableFile: ["This file cannot be opened. Was it moved?", "无法打开此文件，它可能已被移动。"],
  uploadTimeout: ["The upload took too long.", "上传超时。"],
  forbidden: ["The server answers only at localhost, unless it has an API token.", "服务器未设置 API 令牌，只能通过 localhost 访问。"],
  failed: ["The server could not read this photo.", "服务器未能识别这张照片。"],

  // Server status and authentication
  unreachable: ["The server does not answer. Your work is kept, and reading goes on when it is back.", "服务器没有响应。您的修改仍在，恢复后将自动继续。"],
  slowServer: ["The server is slow to answer. You can still correct and download.", "服务器响应缓慢，您仍可更正和下载。"],
  busy: ["The server is busy. Reading goes on when it is free.", "服务器繁忙，空闲后将自动继续。"],
  tokenRequired: ["The server needs its API token.", "服务器需要 API 令牌。"],
  enterToken: ["Enter token", "输入令牌"],
  token: ["API token", "API 令牌"],
  wrongToken: ["That token is wrong. Check it, and try again.", "令牌不正确，请检查后重试。"],
  submit: ["Continue", "继续"],
  cancel: ["Cancel", "取消"],

  // Downloads
  downloadCsv: ["Download CSV", "下载 CSV"],
  downloadSet: ["Download labelled set", "下载标注集"],
  saving: ["Preparing the download…", "正在准备下载…"],
  unsaved: ["Unsaved: {}", "未保存：{}"],
  markedWaiting: ["Marked in the CSV as not read yet: {}", "在 CSV 中标为尚未识别：{}"],
  markedRejected: ["Marked in the CSV as having an invalid or duplicate plate: {}", "在 CSV 中标为车牌格式不正确或重复：{}"],
  omittedRejected: ["Left out of the set for an invalid or duplicate plate: {}", "车牌格式不正确或重复，未放入标注集：{}"],
  omittedUnreadable: ["Left out of the set, as the file can no longer be opened. The CSV has its plates: {}", "文件已无法打开，未放入标注集，其车牌可在 CSV 中下载：{}"],
  savedUnverified: ["Saved as typed, since the server has not verified the plate: {}", "服务器尚未校验车牌格式，已按输入内容保存：{}"],
  outdatedSet: ["The labelled set that you downloaded is outdated for: {}", "已下载的标注集中，这些照片的标注已过时：{}"],
  emptySet: ["The set is empty. Correct a photo, or tick “Checked”.", "标注集为空。请更正照片，或勾选“已核对”。"],
  downloadFailed: ["The download failed. Your work is still here.", "下载失败，您的修改仍在。"],
  dismiss: ["Close", "关闭"],
};

export const getMessage = (key, value) => (MESSAGES[key]?.[state.language === "zh" ? 1 : 0] ?? key).replace("{}", () => value);

// A browser that blocks cookies throws on any access to localStorage.
function tryWithStorage(callback) {
  try {
    return callback(localStorage);
  } catch {
    return null;
  }
}

export function getPreferredLanguage() {
  return (tryWithStorage((storage) => storage.getItem("language")) ?? navigator.language).startsWith("zh") ? "zh" : "en";
}

export function switchLanguage() {
  updateState(state, { language: state.language === "zh" ? "en" : "zh" });
  tryWithStorage((storage) => storage.setItem("language", state.language));
}
